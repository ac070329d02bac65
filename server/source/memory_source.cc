#include "server/source.h"

namespace tensorslice::server {

MemorySource::MemorySource(const TensorView& tensor, std::shared_ptr<const void> owner)
    : Source(tensor.layout(), ""), bytes_(tensor.bytes()), owner_(std::move(owner)) {}

absl::Status MemorySource::Run(const Plan& plan, const Backend& backend, ElementRange range,
                               std::span<std::byte> out) const {
  return plan.Run(backend, bytes_, range, out);
}

}  // namespace tensorslice::server
