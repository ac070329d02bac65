#include "format/stored_tensor.h"

#include <utility>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {

int64_t Labels::MemoryBytes() const {
  size_t bytes = sizeof(Labels) + (attributes ? attributes->size() : 0) + attribute_types.size();
  for (const auto* names : {&dimension_names, &fields, &netcdf_dimension_names}) {
    for (const std::string& name : *names) bytes += sizeof(std::string) + name.size();
  }
  return static_cast<int64_t>(bytes);
}

absl::StatusOr<StoredTensor> StoredTensor::Of(ElementType type, Shape shape) {
  TS_ASSIGN_OR_RETURN(const StoredType element, type.AsOne());
  TS_ASSIGN_OR_RETURN(Layout layout, element.LayoutOf(std::move(shape)));
  return StoredTensor{.layout = std::move(layout),
                      .structure = type.is_plain()
                                       ? nullptr
                                       : std::make_shared<const ElementType>(std::move(type))};
}

absl::StatusOr<StoredTensor> StoredTensor::FieldOf(const Field& field) const {
  const auto joined = [](Shape outer, const Shape& inner) {
    outer.insert(outer.end(), inner.begin(), inner.end());
    return outer;
  };
  TS_RETURN_IF_ERROR(field.type.status());
  TS_ASSIGN_OR_RETURN(Layout own, field.type->LayoutOf(joined(layout.spec.shape(), field.shape)));
  StoredTensor tensor{std::move(own), byte_offset + field.byte_offset, labels};
  if (labels != nullptr && !labels->dimension_names.empty() && !field.shape.empty()) {
    auto longer = std::make_shared<Labels>(*labels);
    longer->dimension_names.resize(labels->dimension_names.size() + field.shape.size());
    tensor.labels = std::move(longer);
  }
  if (tensor.layout.spec.element_count() == 0) {
    tensor.byte_offset = 0;
  } else if (chunking != nullptr) {
    auto strided = std::make_shared<Chunking>(*chunking);
    strided->byte_strides = joined(ByteStrides(), field.byte_strides);
    strided->fill_is_missing_value = false;
    tensor.chunking = std::move(strided);
  } else {
    auto strided = std::make_shared<Packing>(packing != nullptr ? *packing : Packing());
    strided->byte_strides = joined(ByteStrides(), field.byte_strides);
    tensor.packing = std::move(strided);
  }
  return tensor;
}

Labels StoredTensor::LabelsOfStructure() const {
  Labels group = labels != nullptr ? *labels : Labels();
  group.dimension_names.resize(layout.spec.rank());
  for (const Field& field : structure->fields) group.fields.push_back(field.path);
  return group;
}

PerAxis<int64_t> StoredTensor::ByteStrides() const {
  if (chunking != nullptr) return chunking->byte_strides;
  return packing != nullptr && !packing->byte_strides.empty() ? packing->byte_strides
                                                              : layout.ByteStrides();
}

Shape StoredTensor::WithFieldAxes(Shape of_records) const {
  const Shape& shape = layout.spec.shape();
  of_records.insert(of_records.end(), shape.begin() + of_records.size(), shape.end());
  return of_records;
}

int64_t StoredTensor::ExtentBytes() const {
  if (packing == nullptr || packing->byte_strides.empty()) return layout.spec.byte_count();
  int64_t bytes = layout.spec.element_bytes();
  for (int axis = 0; axis < layout.spec.rank(); ++axis)
    bytes += (layout.spec.shape()[axis] - 1) * packing->byte_strides[axis];
  return bytes;
}

void StoredTensor::FlipSigns(std::span<std::byte> elements) const {
  if (!IsNegated()) return;
  const TypeTraits& type = TraitsOf(layout.spec.type());
  const int part_bytes = ByteWidth(PartOf(type.type));
  for (size_t at = layout.byte_order == std::endian::big ? 0 : part_bytes - 1; at < elements.size();
       at += type.bytes) {
    if (packing->negates_real) elements[at] ^= std::byte{0x80};
    if (packing->negates_imaginary) elements[at + part_bytes] ^= std::byte{0x80};
  }
}

}  // namespace tensorslice::format
