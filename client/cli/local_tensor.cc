#include "local_tensor.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "absl/strings/match.h"
#include "format/npy.h"
#include "format/safetensors.h"
#include "io/file_state.h"
#include "streams.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

using format::HeaderSource;
using format::StoredTensor;

absl::StatusOr<io::File> Spool(const io::File& pipe) {
  const char* chosen = secure_getenv("TMPDIR");
  const std::string directory = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  std::string path = directory + "/tensorslice-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) return io::ErrnoError(errno, "make a temporary file in", directory);
  unlink(path.c_str());
  io::File spool(descriptor, pipe.name());
  TS_RETURN_IF_ERROR(ReadToEnd(pipe, [&](std::span<const std::byte> bytes) {
    return WithContext(WriteAll(spool, bytes), "copying to " + Quote(directory));
  }));
  return spool;
}

absl::StatusOr<io::File> OpenMappable(const std::string& path) {
  TS_ASSIGN_OR_RETURN(io::File file, OpenInput(path));
  TS_ASSIGN_OR_RETURN(const io::FileStatus status, file.Stat());
  if (S_ISREG(status.st_mode)) return file;
  if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) return Spool(file);
  return Error(ErrorReason::kInvalidName, "%s is neither a file nor a pipe", Quote(file.name()));
}

std::string DescribeKeys(format::Contents::Entries entries) {
  constexpr int kMaxShown = 5;
  std::string text = entries.empty() ? "it has no tensors" : "its keys are";
  int shown = 0;
  for (const auto& entry : entries) {
    if (shown == kMaxShown) return absl::StrFormat("%s and %d more", text, entries.size() - shown);
    text += (shown++ == 0 ? " " : ", ") + Quote(entry.key());
  }
  return text;
}

absl::StatusOr<StoredTensor> FindInSafetensors(const HeaderSource& file,
                                               const std::optional<std::string>& key) {
  TS_ASSIGN_OR_RETURN(const format::Contents contents, format::ReadSafetensors(file));
  const format::Contents::Entries all = contents.From();
  if (!key && all.size() != 1) {
    return Error(ErrorReason::kInvalidName, "choose a tensor with --key; %s", DescribeKeys(all));
  }
  if (const auto* found = key ? contents.Find(*key) : &all.front())
    return contents.TensorOf(*found);
  return Error(ErrorReason::kNotFound, "no key %s; %s", Quote(*key), DescribeKeys(all));
}

// The contents decide the format, since a pipe has no telling name. The name decides only which
// parser explains what is wrong with a file that is neither.
absl::StatusOr<StoredTensor> Find(const HeaderSource& file, const LocalFile& local) {
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  if (!format::LooksLikeNpy(start) &&
      (format::LooksLikeSafetensors(start) || IsSafetensorsPath(local.path))) {
    return FindInSafetensors(file, local.key);
  }
  if (local.key) return Error(ErrorReason::kInvalidName, "--key needs a .safetensors file");
  return format::ParseNpy(file);
}

}  // namespace

bool IsSafetensorsPath(const std::string& path) {
  return absl::EndsWithIgnoreCase(path, ".safetensors");
}

absl::StatusOr<LocalTensor> LocalTensor::Open(const LocalFile& local) {
  TS_ASSIGN_OR_RETURN(io::File file, OpenMappable(local.path));
  TS_ASSIGN_OR_RETURN(const io::FileStatus opened, file.Stat());
  const auto read = [&file](int64_t at, std::span<std::byte> out) { return file.ReadAt(at, out); };
  const absl::StatusOr<StoredTensor> found = Find(HeaderSource(opened.st_size, read), local);
  if (!found.ok()) return WithContext(found.status(), Quote(file.name()));

  TS_ASSIGN_OR_RETURN(auto mapping, io::Mapping::Make(file, opened.st_size));
  const auto bytes = mapping->bytes().subspan(found->byte_offset, found->layout.spec.byte_count());
  TS_ASSIGN_OR_RETURN(TensorView view, TensorView::Make(found->layout, bytes));
  return LocalTensor(std::move(file), opened, std::move(mapping), std::move(view));
}

absl::Status LocalTensor::CheckUnchanged() const {
  TS_ASSIGN_OR_RETURN(const io::FileStatus now, file_.Stat());
  if (!io::SameSizeAndTime(now, opened_)) {
    return Error(ErrorReason::kSourceChanged, "%s changed while it was being sent",
                 Quote(file_.name()));
  }
  return mapping_->faulted() ? io::ErrnoError(EIO, "read", file_.name()) : absl::OkStatus();
}

}  // namespace tensorslice::cli
