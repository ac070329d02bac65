#include <memory>

#include "absl/strings/match.h"
#include "format/npy.h"
#include "format/readers.h"
#include "format/zip.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

absl::StatusOr<StoredTensor> ReadNpzMember(const HeaderSource& file, const ZipEntry& entry) {
  TS_ASSIGN_OR_RETURN(const ZipMember member, LocateMember(file, entry));
  TS_ASSIGN_OR_RETURN(StoredTensor tensor, ParseNpy(OpenMember(file, member)));
  return WithinMember(std::move(tensor), member);
}

}  // namespace

absl::StatusOr<Contents> ReadNpz(const HeaderSource& file) {
  constexpr std::string_view kSuffix = ".npy";
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  if (LooksLikeNpy(start)) return ReadNpy(file);  // As in numpy.load, the contents decide.
  if (!LooksLikeZip(start)) {
    return Error(ErrorReason::kDamagedFile, "this is not a .npz file: it starts with %s",
                 Quote(start.substr(0, 4)));
  }
  TS_ASSIGN_OR_RETURN(const ZipDirectory directory, ReadZipDirectory(file));
  AnticipateMembers(file, directory);
  Contents::Builder builder(file);
  for (const auto& [path, entry] : directory) {
    // An archive that macOS has made holds a resource fork for each file.
    if (!absl::EndsWithIgnoreCase(path, std::string(kSuffix)) || path.starts_with("__MACOSX/"))
      continue;
    TS_RETURN_IF_ERROR(builder.AddTensor(path.substr(0, path.size() - kSuffix.size()),
                                         ReadNpzMember(file, entry)));
  }
  return std::move(builder).Finish();
}

}  // namespace tensorslice::format
