#include "server/inputs.h"

#include <algorithm>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {

int64_t Inputs::MemoryFor(std::span<const BatchSource> sources) {
  int64_t total = 0;
  for (const BatchSource& source : sources) {
    const auto* spec = std::get_if<TensorSpec>(&source);
    if (spec != nullptr) total += std::min(spec->byte_count(), kMaxBytesInMemory + 1);
  }
  return total > kMaxBytesInMemory ? Spool::kMaxScratchBytes : total;
}

absl::StatusOr<Inputs> Inputs::Make(std::span<const BatchSource> sources,
                                    const std::filesystem::path& spool_directory) {
  Inputs inputs;
  for (size_t position = 0; position < sources.size(); ++position) {
    const auto* spec = std::get_if<TensorSpec>(&sources[position]);
    if (spec == nullptr) continue;
    const auto end = CheckedAdd(inputs.expected_bytes_, spec->byte_count());
    if (!end) return Error(ErrorReason::kLimitExceeded, "the inputs together pass 2^63 - 1 bytes");
    inputs.parts_.push_back({position, *spec, std::exchange(inputs.expected_bytes_, *end)});
  }
  if (inputs.expected_bytes_ > kMaxBytesInMemory) {
    TS_ASSIGN_OR_RETURN(inputs.spool_, Spool::Make(spool_directory, inputs.expected_bytes_));
  } else {
    TS_ASSIGN_OR_RETURN(Buffer memory, Buffer::Allocate(inputs.expected_bytes_));
    inputs.memory_ = std::make_shared<Buffer>(std::move(memory));
  }
  return inputs;
}

absl::Status Inputs::Append(std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > expected_bytes_ - received_bytes_) {
    return Error(ErrorReason::kSizeMismatch, "the inputs take %d bytes, but more were sent",
                 expected_bytes_);
  }
  const int64_t offset = std::exchange(received_bytes_, received_bytes_ + std::ssize(bytes));
  if (spool_) return spool_->WriteAt(offset, bytes);
  std::ranges::copy(bytes, memory_->bytes().begin() + offset);
  return absl::OkStatus();
}

absl::Status Inputs::SupplyTo(Job& job) && {
  if (received_bytes_ != expected_bytes_) {
    return Error(ErrorReason::kSizeMismatch, "the inputs take %d bytes, but only %d were sent",
                 expected_bytes_, received_bytes_);
  }
  for (const auto& [position, spec, offset] : parts_) {
    if (spool_) {
      job.Supply(position, spool_->SourceAt(offset, spec));
    } else {
      const auto bytes = memory_->bytes().subspan(offset, spec.byte_count());
      TS_ASSIGN_OR_RETURN(const TensorView view, TensorView::Make(Layout{spec}, bytes));
      job.Supply(position, std::make_shared<MemorySource>(view, memory_));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
