#include "commands/local_tensor.h"

#include <cerrno>
#include <filesystem>
#include <optional>
#include <string_view>

#include "absl/strings/match.h"
#include "commands/unpack.h"
#include "format/netcdf.h"
#include "format/npy.h"
#include "format/readers.h"
#include "format/safetensors.h"
#include "format/upload.h"
#include "format/zip.h"
#include "io/file_state.h"
#include "streams.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

using format::HeaderSource;
using format::StoredTensor;

// `file` must outlive the result.
HeaderSource SourceOf(const io::File& file, const io::FileStatus& status) {
  return {status.st_size,
          [&file](int64_t at, std::span<std::byte> out) { return file.ReadAt(at, out); }};
}

absl::StatusOr<io::File> Spool(const io::File& pipe) {
  TS_ASSIGN_OR_RETURN(io::File spool, MakeTemporaryFile(pipe.name()));
  TS_RETURN_IF_ERROR(ReadToEnd(pipe, [&](std::span<const std::byte> bytes) {
    return WithContext(WriteAll(spool, bytes), "copying to TMPDIR");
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

std::string DescribeKeys(const format::Contents::Entries& entries) {
  constexpr int kMaxShown = 5;
  std::string text = entries.empty() ? "it has no tensors" : "its keys are";
  int shown = 0;
  for (const auto& entry : entries) {
    if (shown == kMaxShown) return absl::StrFormat("%s and %d more", text, entries.size() - shown);
    text += (shown++ == 0 ? " " : ", ") + Quote(entry.key());
  }
  return text;
}

absl::StatusOr<StoredTensor> Pick(const format::Contents& contents,
                                  const std::optional<std::string>& key) {
  const format::Contents::Entries all = contents.From();
  if (!key && all.size() != 1) {
    return Error(ErrorReason::kInvalidName, "choose a tensor with --key; %s", DescribeKeys(all));
  }
  if (const auto* found = key ? contents.Find(*key) : &all.front())
    return contents.TensorOf(*found);
  if (all.size() == 1 && all.front().key().empty())
    return Error(ErrorReason::kInvalidName,
                 "--key needs a .safetensors file, or another that names its tensors");
  return Error(ErrorReason::kNotFound, "no key %s; %s", Quote(*key), DescribeKeys(all));
}

// Megatron's .bin has its type in the .idx beside it.
absl::StatusOr<format::Contents> ReadTokens(const HeaderSource& file, const std::string& path) {
  absl::StatusOr<format::Contents> headed = format::ReadBin(file);
  if (DetailsOf(headed.status()).reason != ErrorReason::kUnsupportedFormat) return headed;
  const auto index =
      io::File::Open(std::filesystem::path(path).replace_extension(".idx"), O_RDONLY | O_NONBLOCK);
  if (!index.ok())
    return Error(ErrorReason::kUnsupportedFormat,
                 "no header gives its type; if it is raw data, say --raw TYPE[:SHAPE[:OFFSET]]");
  TS_ASSIGN_OR_RETURN(const io::FileStatus status, index->Stat());
  TS_ASSIGN_OR_RETURN(const format::Contents described,
                      format::ReadMegatronIndex(SourceOf(*index, status)));
  TS_ASSIGN_OR_RETURN(const StoredTensor tokens, described.TensorOf(*described.Find("")));
  TS_RETURN_IF_ERROR(tokens.layout.spec.CheckByteCount(file.size()));
  return format::Contents::Of(tokens);
}

// The contents decide the format, since a pipe has no telling name. The name decides only among
// files that have no mark, and which parser explains what is wrong with a file that is none.
absl::StatusOr<format::Contents> ReadContents(const HeaderSource& file, const LocalFile& local) {
  if (local.raw) return local.raw->Read(file);
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  if (format::LooksLikeNpy(start)) return format::ReadNpy(file);
  if (start.starts_with("CDF") && !format::LooksLikeSafetensors(start))
    return format::ReadClassicNetcdf(file);
  if (start.starts_with("\x89HDF\r\n") || start.starts_with("MATLAB 7.3")) {
    return Error(
        ErrorReason::kUnsupportedFormat,
        "only the server reads HDF5 and netCDF-4: run tensorslice-server --data on this file");
  }
  if (format::LooksLikeZip(start) || format::LooksLikeLegacyPytorch(start)) {
    absl::StatusOr<format::Contents> checkpoint = format::ReadPytorch(file);
    if (DetailsOf(checkpoint.status()).reason != ErrorReason::kUnsupportedFormat) return checkpoint;
    return format::ReadNpz(file);
  }
  const bool may_be_safetensors =
      format::LooksLikeSafetensors(start) || IsSafetensorsPath(local.path);
  absl::StatusOr<format::Contents> contents =
      may_be_safetensors ? format::ReadSafetensors(file) : format::ReadNpy(file);
  if (contents.ok() && local.path.ends_with(format::kUploadSuffix) && !local.key)
    return format::ReadUpload(file);
  if (contents.ok() || !absl::EndsWithIgnoreCase(local.path, ".bin")) return contents;
  return ReadTokens(file, local.path);
}

}  // namespace

bool IsSafetensorsPath(const std::string& path) {
  return absl::EndsWithIgnoreCase(path, ".safetensors");
}

absl::StatusOr<LocalTensor> LocalTensor::Open(const LocalFile& local) {
  TS_ASSIGN_OR_RETURN(io::File file, OpenMappable(local.path));
  TS_ASSIGN_OR_RETURN(const io::FileStatus opened, file.Stat());
  const HeaderSource source = SourceOf(file, opened);
  const absl::StatusOr<format::Contents> contents = ReadContents(source, local);
  const absl::StatusOr<StoredTensor> found =
      contents.ok() ? Pick(*contents, local.key) : contents.status();
  if (!found.ok()) return WithContext(found.status(), Quote(file.name()));

  const int64_t byte_count = found->layout.spec.byte_count();
  std::unique_ptr<io::Mapping> mapping;
  std::span<const std::byte> bytes;
  if (const auto* packing = found->packing.get();
      packing != nullptr && packing->member && !packing->member->is_deflated)
    TS_RETURN_IF_ERROR(
        WithContext(format::CheckStoredMember(source, *packing->member), Quote(file.name())));
  if (byte_count > 0 && found->packing != nullptr) {
    const absl::StatusOr<io::File> unpacked = Unpack(file, source, *found);
    if (!unpacked.ok())
      return WithContext(unpacked.status(), "unpacking into TMPDIR from " + Quote(file.name()));
    TS_ASSIGN_OR_RETURN(mapping, io::Mapping::Make(*unpacked, byte_count));
    bytes = mapping->bytes();
  } else if (byte_count > 0) {
    TS_ASSIGN_OR_RETURN(mapping, io::Mapping::Make(file, opened.st_size));
    bytes = mapping->bytes().subspan(found->byte_offset, byte_count);
  }
  TS_ASSIGN_OR_RETURN(TensorView view, TensorView::Make(found->layout, bytes));
  return LocalTensor(std::move(file), opened, std::move(mapping), std::move(view),
                     found->labels ? *found->labels : format::Labels());
}

absl::Status LocalTensor::CheckUnchanged() const {
  TS_ASSIGN_OR_RETURN(const io::FileStatus now, file_.Stat());
  if (!io::SameSizeAndTime(now, opened_)) {
    return Error(ErrorReason::kSourceChanged, "%s changed while it was being sent",
                 Quote(file_.name()));
  }
  return mapping_ != nullptr && mapping_->faulted() ? io::ErrnoError(EIO, "read", file_.name())
                                                    : absl::OkStatus();
}

}  // namespace tensorslice::cli
