#pragma once

#include <memory>
#include <utility>

#include "format/stored_tensor.h"

namespace tensorslice::format {

// Returns `tensor`, whose offset counts within `member`, as a tensor of the member's archive.
inline StoredTensor WithinMember(StoredTensor tensor, const ZipMember& member) {
  Packing packing = tensor.packing ? *tensor.packing : Packing();
  packing.member = member;
  tensor.packing = std::make_shared<const Packing>(std::move(packing));
  return tensor;
}

// Does the same for a member whose checksum means nothing unless it is deflated. torch.load checks
// none, and torch.save may write none.
inline StoredTensor WithinUncheckedMember(StoredTensor tensor, const ZipMember& member) {
  if (member.is_deflated) return WithinMember(std::move(tensor), member);
  tensor.byte_offset += member.offset;
  return tensor;
}

}  // namespace tensorslice::format
