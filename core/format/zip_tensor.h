#pragma once

#include <memory>
#include <utility>

#include "format/stored_tensor.h"

namespace tensorslice::format {

// Returns where a tensor of `member` lies in the member's archive.
inline StoredTensor WithinMember(StoredTensor tensor, const ZipMember& member) {
  if (!member.is_deflated) {
    tensor.byte_offset += member.offset;
    return tensor;
  }
  Packing packing = tensor.packing ? *tensor.packing : Packing();
  packing.deflated = member;
  tensor.packing = std::make_shared<const Packing>(std::move(packing));
  return tensor;
}

}  // namespace tensorslice::format
