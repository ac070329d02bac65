#include "records.h"

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/escaping.h"
#include "dataset_index.h"
#include "format/attributes.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::hdf5 {
namespace {

using format::Chunking;
using format::Codec;
using format::StoredTensor;
using Json = nlohmann::json;

absl::Status DoesNotFit(std::string_view what) {
  return Error(ErrorReason::kDamagedFile, "its %s does not fit it", what);
}

absl::StatusOr<TensorSpec> SpecOf(DataType type, const Json& lengths) {
  const auto shape = lengths.get<std::vector<int64_t>>();
  absl::StatusOr<TensorSpec> spec = TensorSpec::Make(type, Shape(shape.begin(), shape.end()));
  if (spec.ok()) return spec;
  return MakeError(ErrorReason::kLimitExceeded, std::string(spec.status().message()));
}

// Returns no bytes if the field is missing or malformed.
std::string BytesOf(const Json& record, const char* field) {
  std::string bytes;
  return absl::Base64Unescape(record.value(field, ""), &bytes) ? bytes : "";
}

absl::StatusOr<format::Labels> LabelsOf(const Json& record, const format::HeaderSource& file) {
  format::Labels labels{record.value("dimensions", std::vector<std::string>()), std::nullopt};
  if (const Json& attributes = record.at("attributes"); !attributes.is_null()) {
    labels.attributes = attributes.get<std::string>();
    labels.attribute_types = record.at("attribute_types");
    TS_RETURN_IF_ERROR(format::CheckAttributes(*labels.attributes));
    TS_RETURN_IF_ERROR(format::CheckAttributes(labels.attribute_types));
  }
  TS_RETURN_IF_ERROR(file.Reserve(labels.MemoryBytes()));
  return labels;
}

// The numbers are those that the HDF Group has registered.
absl::StatusOr<Codec> CodecOf(const std::vector<uint32_t>& filter, int element_bytes) {
  using enum Codec::Kind;
  const auto setting = [&](size_t i) { return i + 1 < filter.size() ? filter[i + 1] : 0; };
  const auto not_read = [](std::string_view what) {
    return Error(ErrorReason::kUnsupportedFormat, "it has %s, which this server does not read",
                 what);
  };
  switch (filter.at(0)) {
    case 1:
      return Codec{kZlib};
    case 2:
      return Codec{.kind = kShuffle, .shuffled_bytes = setting(0) > 0 ? setting(0) : element_bytes};
    case 3:
      return Codec{kFletcher32};
    case 4:
      return Codec{.kind = kSzip, .settings = {setting(0), setting(1), setting(2), setting(3)}};
    case 5:
      return not_read("the N-bit filter");
    case 6:
      return not_read("the scale-offset filter");
    case 32000:
      return Codec{kLzf};
    case 32001:
      return Codec{kBlosc};
    case 32004:
      return Codec{kLz4Blocks};
    case 32008:
      return Codec{.kind = kBitshuffle,
                   .shuffled_bytes = setting(2) > 0 ? setting(2) : element_bytes,
                   .settings = {setting(3), setting(4)}};
    case 32015:
      return Codec{kZstd};
    default:
      return not_read(absl::StrFormat("the filter %d", filter[0]));
  }
}

absl::StatusOr<Chunking> ChunkingOf(const Json& record, const Layout& layout, std::string_view fill,
                                    const format::HeaderSource& file, WorkerPool& workers) {
  constexpr size_t kMaxFilters = 32;
  const DataType type = layout.spec.type();
  TS_ASSIGN_OR_RETURN(const TensorSpec chunk, SpecOf(type, record.at("chunks")));
  TS_ASSIGN_OR_RETURN(const TensorSpec written, SpecOf(type, record.at("written_shape")));
  if (chunk.rank() != layout.spec.rank() || written.rank() != chunk.rank() ||
      chunk.element_count() == 0 || record.at("filters").size() > kMaxFilters)
    return DoesNotFit("chunk shape");
  if (chunk.byte_count() > format::kMaxChunkBytes) {
    return Error(ErrorReason::kLimitExceeded, "its chunks of %s pass the limit of %s",
                 FormatShape(chunk.shape()), FormatBytes(format::kMaxChunkBytes));
  }
  TS_ASSIGN_OR_RETURN(
      auto index, MakeDatasetIndex(workers, file, record.at("address").get<uint64_t>(),
                                   layout.spec.shape(), chunk.shape(), BytesOf(record, "places")));
  Chunking chunking{.shape = chunk.shape(),
                    .byte_strides = Layout{chunk}.ByteStrides(),
                    .bytes = chunk.byte_count(),
                    .widest_bytes = chunk.byte_count(),
                    .index = std::move(index)};
  if (written != layout.spec) chunking.written_shape = written.shape();
  fill.copy(reinterpret_cast<char*>(chunking.stored_fill.data()), fill.size());
  chunking.fill = chunking.stored_fill;
  const size_t part_bytes = fill.size() / (TraitsOf(type).kind == TypeKind::kComplex ? 2 : 1);
  for (size_t at = 0; layout.byte_order == std::endian::big && at < fill.size(); at += part_bytes)
    std::ranges::reverse(std::span(chunking.fill).subspan(at, part_bytes));
  for (const Json& filter : record.at("filters")) {
    TS_ASSIGN_OR_RETURN(const Codec codec, CodecOf(filter, ByteWidth(type)));
    chunking.codecs.push_back(codec);
  }
  return chunking;
}

absl::StatusOr<StoredTensor> DatasetOf(const Json& record, const format::HeaderSource& file,
                                       WorkerPool& workers) {
  TS_ASSIGN_OR_RETURN(const DataType type, ParseDataType(record.at("type").get<std::string>()));
  TS_ASSIGN_OR_RETURN(const TensorSpec spec, SpecOf(type, record.at("shape")));
  TS_ASSIGN_OR_RETURN(format::Labels labels, LabelsOf(record, file));
  StoredTensor tensor{
      {spec, AxisOrder::kRowMajor,
       record.at("big_endian").get<bool>() ? std::endian::big : std::endian::little}};
  if (labels.attributes != "" || !labels.dimension_names.empty())
    tensor.labels = std::make_shared<const format::Labels>(std::move(labels));
  if (record.contains("offset")) {
    tensor.byte_offset = record["offset"];
    TS_RETURN_IF_ERROR(file.Require(tensor.byte_offset, spec.byte_count()));
    return tensor;
  }
  const bool is_whole = record.contains("data");
  std::string bytes = BytesOf(record, is_whole ? "data" : "fill");
  if (std::ssize(bytes) != (is_whole ? spec.byte_count() : ByteWidth(type)))
    return DoesNotFit("data");
  TS_RETURN_IF_ERROR(file.Reserve(std::ssize(bytes) + 2 * sizeof(Chunking)));
  if (!is_whole && record.contains("chunks")) {
    TS_ASSIGN_OR_RETURN(Chunking chunking, ChunkingOf(record, tensor.layout, bytes, file, workers));
    tensor.chunking = std::make_shared<const Chunking>(std::move(chunking));
  } else if (spec.element_count() > 0) {
    tensor.packing = std::make_shared<const format::Packing>(format::Packing{
        .byte_strides = PerAxis<int64_t>(is_whole ? 0 : spec.rank()), .bytes = std::move(bytes)});
  }
  return tensor;
}

absl::Status ErrorOf(const Json& record) {
  const ErrorReason reason = ParseErrorReason(record["reason"].get<std::string>());
  return MakeError(reason == ErrorReason::kUnsupportedFormat ? reason : ErrorReason::kDamagedFile,
                   Escape(record.at("text").get<std::string>(), 400));
}

}  // namespace

absl::Status AddRecord(std::string_view text, const format::HeaderSource& file, WorkerPool& workers,
                       format::Contents::Builder& builder) try {
  const Json record = Json::parse(text);
  const std::string key = record.at("key");
  if (record.contains("reason")) return builder.AddTensor(key, ErrorOf(record));
  if (!record.contains("group")) return builder.AddTensor(key, DatasetOf(record, file, workers));
  TS_ASSIGN_OR_RETURN(format::Labels labels, LabelsOf(record, file));
  return builder.AddGroup(key, std::move(labels));
} catch (const Json::exception&) {
  return Error(ErrorReason::kDamagedFile, "libhdf5 has made no sense of it");
}

}  // namespace tensorslice::hdf5
