#include "catalog/catalog.h"

#include "format/conventions.h"
#include "reader/join.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

namespace {

void AddLabels(const format::Labels& labels, Attributes attributes, TensorInfo& info) {
  constexpr size_t kMaxSmallBytes = 4096;
  if (std::ssize(labels.dimension_names) == info.spec.rank())
    info.dimension_names = labels.dimension_names;
  if (std::ssize(labels.netcdf_dimension_names) == info.spec.rank())
    info.netcdf_dimension_names = labels.netcdf_dimension_names;
  info.has_restated_fractions = labels.has_restated_fractions;
  const bool is_wanted = attributes == Attributes::kAll ||
                         (labels.attributes && labels.attributes->size() <= kMaxSmallBytes);
  info.attributes = is_wanted ? labels.attributes : std::nullopt;
  if (is_wanted) info.attribute_types = labels.attribute_types;
}

}  // namespace

TensorInfo FoundTensor::Describe(std::string_view name, Attributes attributes) const {
  const format::StoredTensor& stored = array.tensor;
  TensorInfo info{std::string(name), stored.layout.spec, array.version};
  if (stored.labels != nullptr) AddLabels(*stored.labels, attributes, info);
  if (const format::Chunking* chunking = stored.chunking.get()) {
    const Shape& shape = chunking->listed_shape ? *chunking->listed_shape : chunking->shape;
    if (!shape.empty()) info.chunk_shape = stored.WithFieldAxes(shape);
    if (chunking->fill_is_missing_value) info.missing_value = chunking->fill;
    if (chunking->fill_is_missing_value && chunking->fill.empty())
      info.missing_value.resize(ByteWidth(info.spec.type()));
    format::StoredType{info.spec.type(), stored.layout.byte_order}.Swap(
        std::as_writable_bytes(std::span(info.missing_value)));
  }
  info.weak_version = array.join != nullptr ? array.join->needs().has_weak_version
                                            : array.folder != nullptr && array.folder->can_change();
  if (const auto decoding = format::DecodingOf(stored); decoding.ok() && *decoding)
    info.decoded_type = (*decoding)->result;
  return info;
}

absl::StatusOr<FoundTensor> FoundTensor::FieldOf(const format::Field& field) const {
  FoundTensor found = *this;
  TS_ASSIGN_OR_RETURN(found.array.tensor, array.tensor.FieldOf(field));
  return found;
}

absl::Status FoundTensor::CheckVersion(std::string_view name, std::string_view wanted) const {
  if (wanted.empty() || wanted == array.version) return absl::OkStatus();
  return Error(ErrorReason::kVersionMismatch, "%s has version %s, not %s", Quote(name),
               Quote(array.version), Quote(wanted));
}

}  // namespace tensorslice::server
