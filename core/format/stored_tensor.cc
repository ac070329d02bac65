#include "format/stored_tensor.h"

namespace tensorslice::format {

int64_t Labels::MemoryBytes() const {
  size_t bytes = sizeof(Labels) + (attributes ? attributes->size() : 0) + attribute_types.size();
  for (const std::string& name : dimension_names) bytes += sizeof(std::string) + name.size();
  return static_cast<int64_t>(bytes);
}

int64_t StoredTensor::ExtentBytes() const {
  if (packing == nullptr || packing->byte_strides.empty()) return layout.spec.byte_count();
  int64_t bytes = ByteWidth(layout.spec.type());
  for (int axis = 0; axis < layout.spec.rank(); ++axis)
    bytes += (layout.spec.shape()[axis] - 1) * packing->byte_strides[axis];
  return bytes;
}

void StoredTensor::FlipSigns(std::span<std::byte> elements) const {
  if (!IsNegated()) return;
  const TypeTraits& type = TraitsOf(layout.spec.type());
  const int part_bytes = type.kind == TypeKind::kComplex ? type.bytes / 2 : type.bytes;
  for (size_t at = layout.byte_order == std::endian::big ? 0 : part_bytes - 1; at < elements.size();
       at += type.bytes) {
    if (packing->negates_real) elements[at] ^= std::byte{0x80};
    if (packing->negates_imaginary) elements[at + part_bytes] ^= std::byte{0x80};
  }
}

}  // namespace tensorslice::format
