#include "records.h"

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/escaping.h"
#include "converted_chunks.h"
#include "dataset_index.h"
#include "filters.h"
#include "format/attributes.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::hdf5 {
namespace {

using format::Chunking;
using format::ElementType;
using format::StoredTensor;
using Json = nlohmann::json;

absl::Status DoesNotFit(std::string_view what) {
  return Error(ErrorReason::kDamagedFile, "its %s does not fit it", what);
}

Shape ShapeOf(const Json& lengths) {
  const auto shape = lengths.get<std::vector<int64_t>>();
  return {shape.begin(), shape.end()};
}

absl::Status NotServed(const Json& record) {
  return MakeError(ErrorReason::kUnsupportedFormat,
                   Escape(record.at("text").get<std::string>(), 400));
}

absl::StatusOr<ElementType> ElementOf(const Json& element, int depth = 0) {
  ElementType type{element.at("bytes")};
  if (type.bytes < 0 || type.bytes > kMaxTextLength)
    return Error(ErrorReason::kLimitExceeded, "an element may have %s",
                 FormatBytes(kMaxTextLength));
  if (element.contains("text")) return ElementType{type.bytes, {{"", NotServed(element)}}};
  if (!element.contains("members")) {
    TS_ASSIGN_OR_RETURN(const DataType plain, ParseDataType(element.at("type").get<std::string>()));
    const format::StoredType stored{
        plain, element.at("big_endian").get<bool>() ? std::endian::big : std::endian::little,
        element.at("text_length")};
    TS_RETURN_IF_ERROR(stored.LayoutOf({}).status());
    return ElementType::Of(stored);
  }
  if (depth > format::kMaxNestingOfStructures) return DoesNotFit("type");
  for (const Json& member : element["members"]) {
    TS_ASSIGN_OR_RETURN(const ElementType inner, ElementOf(member, depth + 1));
    TS_RETURN_IF_ERROR(type.Add(member.at("name").get<std::string>(), inner,
                                ShapeOf(member.at("shape")), member.at("offset")));
  }
  return type;
}

// Returns no bytes if the field is missing or malformed.
std::string BytesOf(const Json& record, const char* field) {
  std::string bytes;
  return absl::Base64Unescape(record.value(field, ""), &bytes) ? bytes : "";
}

absl::StatusOr<format::Labels> LabelsOf(const Json& record, const format::HeaderSource& file) {
  format::Labels labels{record.value("dimensions", std::vector<std::string>()), std::nullopt};
  labels.netcdf_dimension_names = record.value("netcdf_dimensions", std::vector<std::string>());
  if (const Json& attributes = record.at("attributes"); !attributes.is_null()) {
    labels.attributes = attributes.get<std::string>();
    labels.attribute_types = record.at("attribute_types");
    TS_RETURN_IF_ERROR(format::CheckAttributes(*labels.attributes));
    TS_RETURN_IF_ERROR(format::CheckAttributes(labels.attribute_types));
  }
  TS_RETURN_IF_ERROR(file.Reserve(labels.MemoryBytes()));
  return labels;
}

absl::StatusOr<Chunking> ChunkingOf(const Json& record, const TensorSpec& spec, std::string fill,
                                    const format::HeaderSource& file, WorkerPool& workers) {
  constexpr size_t kMaxFilters = 32;
  const absl::StatusOr<TensorSpec> chunk = spec.WithShape(ShapeOf(record.at("chunks")));
  const absl::StatusOr<TensorSpec> written = spec.WithShape(ShapeOf(record.at("written_shape")));
  if (!chunk.ok() || !written.ok() || chunk->rank() != spec.rank() ||
      written->rank() != spec.rank() || chunk->element_count() == 0 ||
      record.at("filters").size() > kMaxFilters)
    return DoesNotFit("chunk shape");
  TS_ASSIGN_OR_RETURN(Chunking chunking, Chunking::Of(*chunk));
  chunking.fill = std::move(fill);
  TS_ASSIGN_OR_RETURN(chunking.index,
                      MakeDatasetIndex(workers, file, record.at("address").get<uint64_t>(),
                                       spec.shape(), chunk->shape(), BytesOf(record, "places")));
  if (*written != spec) chunking.written_shape = written->shape();
  for (const std::vector<uint32_t> filter : record.at("filters")) {
    if (filter.empty()) return DoesNotFit("list of filters");
    TS_ASSIGN_OR_RETURN(chunking.codecs.emplace_back(), CodecOf(filter, spec.element_bytes()));
  }
  return chunking;
}

// The limit keeps sums of a few numbers from overflowing.
absl::StatusOr<format::Selection> SelectionIn(const Json& ranges,
                                              const format::HeaderSource& file) {
  constexpr int64_t kLargest = INT64_MAX / 8;
  format::Selection selection;
  for (const Json& fields : ranges) {
    const std::array<int64_t, 4> numbers = {fields.at(0), fields.at(1), fields.at(2), fields.at(3)};
    const auto [start, stride, count, block] = numbers;
    const format::BlockRange& range =
        selection.emplace_back(format::BlockRange{start, stride, count, block, fields.at(4)});
    const auto is_position = [](int64_t at) { return at >= 0 && at <= kLargest; };
    if (!std::ranges::all_of(range.positions, is_position)) return DoesNotFit("mapping");
    TS_RETURN_IF_ERROR(file.Reserve(std::ssize(range.positions) * int64_t{sizeof(int64_t)}));
    if (std::ranges::max(numbers) > kLargest || start < 0 || stride < 1 ||
        std::min(count, block) < format::BlockRange::kUnlimited ||
        (range.is_unlimited() && (block == 0 || (count != 1 && (block < 0 || stride < block)))))
      return DoesNotFit("mapping");
  }
  return selection;
}

absl::StatusOr<std::shared_ptr<const format::VirtualLayout>> VirtualLayoutOf(
    const Json& mappings, size_t rank, std::string fill, const format::HeaderSource& file) {
  auto layout = std::make_shared<format::VirtualLayout>();
  layout->fill = std::move(fill);
  for (const Json& fields : mappings) {
    auto& [source, from, to, stretch] = layout->mappings.emplace_back();
    source = {fields.at(0), fields.at(1)};
    TS_ASSIGN_OR_RETURN(from, SelectionIn(fields.at(2), file));
    TS_ASSIGN_OR_RETURN(to, SelectionIn(fields.at(3), file));
    if ((!to.empty() && to.size() != rank) || from.size() > kMaxRank) return DoesNotFit("mapping");
    TS_RETURN_IF_ERROR(file.Reserve(
        static_cast<int64_t>(source.file.size() + source.key.size() +
                             2 * (sizeof(format::VirtualLayout::Mapping) +
                                  (from.size() + to.size()) * sizeof(format::BlockRange)))));
  }
  return layout;
}

// Says where the elements of `tensor` lie, if they lie in the file as they are served.
absl::Status Place(const Json& record, const format::HeaderSource& file, WorkerPool& workers,
                   StoredTensor& tensor) {
  const TensorSpec& spec = tensor.layout.spec;
  if (spec.element_bytes() != record.at("element").at("bytes")) return DoesNotFit("type");
  if (record.contains("offset")) {
    tensor.byte_offset = record["offset"];
    return file.Require(tensor.byte_offset, spec.byte_count());
  }
  const bool is_whole = record.contains("data");
  std::string bytes = BytesOf(record, is_whole ? "data" : "fill");
  if (std::ssize(bytes) != (is_whole ? spec.byte_count() : spec.element_bytes()))
    return DoesNotFit("data");
  TS_RETURN_IF_ERROR(file.Reserve(std::ssize(bytes) + 2 * sizeof(Chunking)));
  if (record.contains("mappings")) {
    TS_ASSIGN_OR_RETURN(tensor.virtual_layout,
                        VirtualLayoutOf(record["mappings"], spec.rank(), std::move(bytes), file));
  } else if (!is_whole && record.contains("chunks")) {
    TS_ASSIGN_OR_RETURN(Chunking chunking,
                        ChunkingOf(record, spec, std::move(bytes), file, workers));
    tensor.chunking = std::make_shared<const Chunking>(std::move(chunking));
  } else if (spec.element_count() > 0) {
    tensor.packing = std::make_shared<const format::Packing>(
        format::Packing{.byte_strides = PerAxis<int64_t>(is_whole ? 0 : spec.rank()),
                        .bytes = std::make_shared<const std::string>(std::move(bytes))});
  }
  return absl::OkStatus();
}

absl::StatusOr<StoredTensor> DatasetOf(const Json& record, const format::HeaderSource& file,
                                       WorkerPool& workers) {
  TS_ASSIGN_OR_RETURN(ElementType type, ElementOf(record.at("element")));
  TS_ASSIGN_OR_RETURN(StoredTensor tensor,
                      StoredTensor::Of(std::move(type), ShapeOf(record.at("shape"))));
  TS_ASSIGN_OR_RETURN(format::Labels labels, LabelsOf(record, file));
  if (labels.attributes != "" || !labels.dimension_names.empty() ||
      !labels.netcdf_dimension_names.empty())
    tensor.labels = std::make_shared<const format::Labels>(std::move(labels));
  if (!record.contains("converted")) {
    TS_RETURN_IF_ERROR(Place(record, file, workers, tensor));
    return tensor;
  }
  for (const std::vector<uint32_t> filter : record.at("filters")) {
    if (!filter.empty() && !IsLeftToLibrary(filter.front()))
      TS_RETURN_IF_ERROR(CodecOf(filter, 1).status());
  }
  return tensor;
}

// Each field that a worker converts has chunks of its own.
absl::Status AddConverted(const Json& record, const std::string& key, const StoredTensor& dataset,
                          const format::HeaderSource& file, WorkerPool& workers,
                          format::Contents::Builder& builder) {
  ConvertedField converted{record.at("address"), 0, dataset.layout.spec.rank(),
                           ShapeOf(record.at("chunks"))};
  const auto add = [&](const std::string& path, absl::StatusOr<StoredTensor> field) {
    TS_RETURN_IF_ERROR(file.Reserve(
        2 * sizeof(Chunking) +
        (field.ok() && field->labels != dataset.labels ? field->labels->MemoryBytes() : 0)));
    if (field.ok()) field = InConvertedChunks(*std::move(field), converted, workers);
    ++converted.number;
    return builder.AddTensor(format::JoinKey(key, path), field);
  };
  if (dataset.structure == nullptr) return add("", dataset);
  for (const format::Field& field : dataset.structure->fields)
    TS_RETURN_IF_ERROR(add(field.path, dataset.FieldOf(field)));
  return builder.AddGroupOfFields(key, dataset);
}

absl::Status ErrorOf(const Json& record) {
  const absl::Status error = NotServed(record);
  return record["reason"] == NameOf(ErrorReason::kUnsupportedFormat)
             ? error
             : MakeError(ErrorReason::kDamagedFile, std::string(error.message()));
}

}  // namespace

absl::Status AddRecord(std::string_view text, const format::HeaderSource& file, WorkerPool& workers,
                       format::Contents::Builder& builder) try {
  const Json record = Json::parse(text);
  const std::string key = record.at("key");
  if (record.contains("reason")) return builder.AddTensor(key, ErrorOf(record));
  if (record.contains("target")) return builder.AddLink(key, {record.at("file"), record["target"]});
  if (record.contains("group")) {
    TS_ASSIGN_OR_RETURN(format::Labels labels, LabelsOf(record, file));
    if (labels.attribute_types.empty()) labels.attribute_types = "{}";  // They would have types.
    return builder.AddGroup(key, std::move(labels));
  }
  const absl::StatusOr<StoredTensor> dataset = DatasetOf(record, file, workers);
  return dataset.ok() && record.contains("converted")
             ? AddConverted(record, key, *dataset, file, workers, builder)
             : builder.AddTensor(key, dataset);
} catch (const Json::exception&) {
  return Error(ErrorReason::kDamagedFile, "libhdf5 has made no sense of it");
}

}  // namespace tensorslice::hdf5
