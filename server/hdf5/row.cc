#include "hdf5/reader.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::hdf5 {
namespace {

// A writer holds back part of what it has written, and its index then leads to wrong chunks.
absl::Status CheckNoWriter(const Blob& blob) {
  if (!blob.IsLockedByWriter()) return absl::OkStatus();
  return Error(ErrorReason::kSourceChanged,
               "a writer holds it open; it is served once that has closed it");
}

}  // namespace

// HDF5 files are named as classic netCDF's are.
format::Format RowFor(Reader& reader) {
  format::Format row = format::FormatTable().WithSuffix(".h5");
  row.recognizes = [](const Blob& blob, const format::HeaderSource& file) -> absl::StatusOr<bool> {
    TS_RETURN_IF_ERROR(CheckNoWriter(blob));
    return HasSignature(file);
  };
  row.read = nullptr;
  row.read_key = [&reader](
                     const Blob& blob, const format::HeaderSource& file,
                     std::optional<std::string_view> key) -> absl::StatusOr<format::Contents> {
    TS_RETURN_IF_ERROR(CheckNoWriter(blob));
    return reader.Describe(blob, file, key);
  };
  return row;
}

}  // namespace tensorslice::hdf5
