#include "server/inputs.h"

#include <utility>

#include "io/spool.h"
#include "reader/source.h"
#include "server/result_stream.h"
#include "storage/file_blob.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr int64_t kMaxBytesInMemory = int64_t{16} << 20U;

}  // namespace

absl::StatusOr<Inputs> Inputs::For(std::span<const BatchSource> sources) {
  Inputs inputs;
  for (size_t position = 0; position < sources.size(); ++position) {
    const auto* spec = std::get_if<TensorSpec>(&sources[position]);
    if (spec == nullptr) continue;
    const auto end = CheckedAdd(inputs.expected_bytes_, spec->byte_count());
    if (!end) return Error(ErrorReason::kLimitExceeded, "the inputs together pass 2^63 - 1 bytes");
    inputs.parts_.push_back({position, *spec, std::exchange(inputs.expected_bytes_, *end)});
  }
  return inputs;
}

int64_t Inputs::memory_bytes() const {
  return spool_bytes() > 0 ? ResultStream::kStreamSlots * Source::kBlockBytes : expected_bytes_;
}

int64_t Inputs::spool_bytes() const {
  return expected_bytes_ > kMaxBytesInMemory ? expected_bytes_ : 0;
}

absl::Status Inputs::Allocate(const std::filesystem::path& spool_directory) {
  if (spool_bytes() > 0) {
    TS_ASSIGN_OR_RETURN(spool_, io::OpenSpoolFile(spool_directory, "the spooled input"));
    return spool_->CheckRoomFor(expected_bytes_);
  }
  TS_ASSIGN_OR_RETURN(Buffer memory, Buffer::Allocate(expected_bytes_));
  memory_ = std::make_shared<Buffer>(std::move(memory));
  return absl::OkStatus();
}

absl::Status Inputs::Append(std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > expected_bytes_ - received_bytes_) {
    return Error(ErrorReason::kSizeMismatch, "the inputs take %d bytes, but more were sent",
                 expected_bytes_);
  }
  const int64_t offset = std::exchange(received_bytes_, received_bytes_ + std::ssize(bytes));
  if (spool_) return spool_->WriteAt(offset, bytes);
  CopyBytes(bytes, memory_->bytes().data() + offset);
  return absl::OkStatus();
}

absl::Status Inputs::SupplyTo(Job& job) && {
  if (received_bytes_ != expected_bytes_) {
    return Error(ErrorReason::kSizeMismatch, "the inputs take %d bytes, but only %d were sent",
                 expected_bytes_, received_bytes_);
  }
  BlobPointer spooled;
  if (spool_) {  // The spool is read with pread, so that it does not become resident.
    TS_ASSIGN_OR_RETURN(spooled,
                        FileBlob::Make(*std::move(spool_), ReadMode::kPread, Versioning::kNone));
  }
  for (const auto& [position, spec, offset] : parts_) {
    if (spooled) {
      TS_ASSIGN_OR_RETURN(
          SourcePointer source,
          Source::Open({spooled, {{spec}, offset}}, absl::InfinitePast(), /*caches=*/nullptr));
      job.Supply(position, std::move(source));
    } else {
      TS_ASSIGN_OR_RETURN(
          const TensorView view,
          TensorView::Make(Layout{spec}, memory_->bytes().subspan(offset, spec.byte_count())));
      job.Supply(position, Source::InMemory(view, memory_));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
