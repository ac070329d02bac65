#include "format/upload.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "format/attributes.h"
#include "format/safetensors.h"
#include "json.h"
#include "labels.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

constexpr const char* kTensorKey = "tensor";
constexpr std::string_view kMarkPrefix = "tensorslice.";
constexpr const char* kFormatKey = "tensorslice.format";
constexpr const char* kIdKey = "tensorslice.id";
constexpr const char* kComplexKey = "tensorslice.complex128";

// The keys that format 2 adds.
constexpr const char* kTypeKey = "tensorslice.type";
constexpr const char* kDimensionsKey = "tensorslice.dimensions";
constexpr const char* kAttributesKey = "tensorslice.attributes";

// The one mark that a client sets, in format 3. It says how the members nest.
constexpr const char* kStructureKey = "tensorslice.structure";

constexpr size_t kMaxDimensionNameBytes = 1024;

// How the halves of complex128 elements appear in the float64 shape: as a last axis of 2 or, where
// the rank leaves no room for one, as a last axis of twice the length.
constexpr const char* kPairs = "pairs";
constexpr const char* kInterleaved = "interleaved";

absl::StatusOr<TensorSpec> ComplexSpec(const TensorSpec& stored, std::string_view mark) {
  Shape shape = stored.shape();
  if (stored.type() == DataType::kFloat64 && !shape.empty()) {
    if (mark == kPairs && shape.back() == 2) {
      shape.pop_back();
      return TensorSpec::Make(DataType::kComplex128, shape);
    }
    if (mark == kInterleaved && shape.back() % 2 == 0) {
      shape.back() /= 2;
      return TensorSpec::Make(DataType::kComplex128, shape);
    }
  }
  return Error(ErrorReason::kDamagedFile, "%s cannot hold complex128 as %s", stored.ToString(),
               Quote(mark));
}

bool HasAxisOfParts(DataType type) { return IsText(type) || type == DataType::kFloat128; }

// Returns the integers that stand for a type that safetensors lacks. The characters of a text, and
// the bytes of a float128, are a last axis.
absl::StatusOr<TensorSpec> AsIntegers(const TensorSpec& spec) {
  const DataType type =
      spec.type() == DataType::kFloat128 ? DataType::kUint8 : NumberTypeOf(spec.type());
  Shape shape = spec.shape();
  if (HasAxisOfParts(spec.type())) shape.push_back(spec.element_bytes() / ByteWidth(type));
  return TensorSpec::Make(type, shape);
}

absl::Status CheckLabels(const Labels& labels, int rank) {
  const std::vector<std::string>& names = labels.dimension_names;
  if (!names.empty() && std::ssize(names) != rank)
    return Error(ErrorReason::kInvalidShape, "there are %d dimension names for %d axes",
                 names.size(), rank);
  if (std::ranges::any_of(names,
                          [](const auto& name) { return name.size() > kMaxDimensionNameBytes; }))
    return Error(ErrorReason::kLimitExceeded, "a dimension's name may have %d bytes",
                 kMaxDimensionNameBytes);
  return CheckAttributes(labels.attributes.value_or(""));
}

absl::Status ApplySecondFormat(Metadata& metadata, StoredTensor& tensor) {
  const auto damaged = [](std::string_view key) {
    return Error(ErrorReason::kDamagedFile, "the upload's %s is malformed", key);
  };
  TensorSpec& spec = tensor.layout.spec;
  if (metadata.contains(kTypeKey)) {
    TS_ASSIGN_OR_RETURN(const DataType type, ParseDataType(metadata[kTypeKey]));
    Shape shape = spec.shape();
    const int64_t length = HasAxisOfParts(type) && !shape.empty() ? shape.back() : 1;
    if (HasAxisOfParts(type) && !shape.empty()) shape.pop_back();
    const auto marked = TensorSpec::Make(type, shape, IsText(type) ? length : 1);
    if (!marked.ok() || AsIntegers(*marked).value_or(*marked) != spec) return damaged(kTypeKey);
    spec = *marked;
  }
  Labels labels{.attributes = metadata[kAttributesKey]};
  const std::string& names = metadata[kDimensionsKey];
  const auto add_name = [&](JsonPath path, const JsonValue& value) {
    if (!path.empty()) labels.dimension_names.emplace_back(value.text);
    return labels.dimension_names.size() <= kMaxRank ? absl::OkStatus() : damaged(kDimensionsKey);
  };
  if (!names.empty()) TS_RETURN_IF_ERROR(WalkJson(names, add_name));
  if (!CheckLabels(labels, spec.rank()).ok()) return damaged("list of dimensions or attributes");
  tensor.labels = std::make_shared<const Labels>(std::move(labels));
  return absl::OkStatus();
}

absl::StatusOr<Metadata> TextsOf(const std::string& attributes) {
  Metadata texts;
  const auto add = [&](JsonPath path, const JsonValue& value) {
    if (path.empty()) return absl::OkStatus();
    if (path[0].starts_with(kMarkPrefix) && path[0] != kStructureKey)
      return Error(ErrorReason::kInvalidName, "the attribute %s is reserved", Quote(path[0]));
    if (value.kind != JsonValue::Kind::kString) {
      return Error(ErrorReason::kUnsupportedType,
                   "an upload of several tensors takes only texts as attributes, unlike %s",
                   Quote(path[0]));
    }
    texts[path[0]] = value.text;
    return absl::OkStatus();
  };
  const std::string json = QuoteBareWords(attributes);
  if (!json.empty()) TS_RETURN_IF_ERROR(WalkJson(json, add));
  return texts;
}

}  // namespace

absl::Status CheckUploadId(std::string_view id) {
  constexpr size_t kMaxIdBytes = 64;
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  if (!id.empty() && id.size() <= kMaxIdBytes && std::ranges::all_of(id, allowed)) {
    return absl::OkStatus();
  }
  return Error(ErrorReason::kInvalidName,
               "the upload id %s is not 1 to %d letters, digits, '-' and '_'", Quote(id),
               kMaxIdBytes);
}

absl::StatusOr<std::string> EncodeUploadHeader(const TensorSpec& spec, const std::string& id,
                                               const Labels& labels) {
  TS_RETURN_IF_ERROR(CheckLabels(labels, spec.rank()));
  Metadata metadata;
  if (!labels.dimension_names.empty())
    metadata[kDimensionsKey] = nlohmann::json(labels.dimension_names).dump();
  if (!labels.attributes.value_or("").empty()) metadata[kAttributesKey] = *labels.attributes;
  // safetensors has no times, text or float128, and no pair of 4-bit floats without an axis.
  const bool is_foreign = IsTime(spec.type()) || HasAxisOfParts(spec.type()) ||
                          (spec.type() == DataType::kFloat4E2m1fnX2 && spec.rank() == 0);
  if (is_foreign) metadata[kTypeKey] = NameOf(spec.type());
  metadata.insert({{kFormatKey, metadata.empty() ? "1" : "2"}, {kIdKey, id}});
  if (spec.type() != DataType::kComplex128) {
    TS_ASSIGN_OR_RETURN(const TensorSpec stored, is_foreign ? AsIntegers(spec) : spec);
    return EncodeSafetensorsHeader(kTensorKey, stored, metadata);
  }
  Shape shape = spec.shape();
  if (spec.rank() < kMaxRank) {
    shape.push_back(2);
    metadata[kComplexKey] = kPairs;
  } else {
    shape.back() *= 2;
    metadata[kComplexKey] = kInterleaved;
  }
  TS_ASSIGN_OR_RETURN(const TensorSpec stored, TensorSpec::Make(DataType::kFloat64, shape));
  return EncodeSafetensorsHeader(kTensorKey, stored, metadata);
}

absl::StatusOr<std::string> EncodeUploadHeader(std::span<const KeyedSpec> members,
                                               const std::string& id, const Labels& labels) {
  if (!labels.dimension_names.empty())
    return Error(ErrorReason::kInvalidShape,
                 "an upload of several tensors takes no dimension names");
  std::set<std::string_view> keys;
  for (const auto& [key, spec] : members) {
    if (key.empty() || key.starts_with(Contents::kPartPrefix))
      return Error(ErrorReason::kInvalidName, "the key %s is empty or reserved", Quote(key));
    if (!keys.insert(key).second)
      return Error(ErrorReason::kInvalidName, "the key %s comes twice", Quote(key));
    TS_RETURN_IF_ERROR(
        WithContext(EncodeSafetensorsHeader(key, spec).status(), "key " + Quote(key)));
  }
  TS_RETURN_IF_ERROR(CheckAttributes(labels.attributes.value_or("")));
  TS_ASSIGN_OR_RETURN(Metadata metadata, TextsOf(labels.attributes.value_or("")));
  metadata.insert({{kFormatKey, "3"}, {kIdKey, id}});
  return EncodeSafetensorsHeader(members, metadata);
}

absl::StatusOr<Contents> ReadUpload(const HeaderSource& file) {
  Metadata metadata;
  TS_ASSIGN_OR_RETURN(Contents contents, ReadSafetensorsAndMetadata(file, metadata));
  const bool is_upload = metadata.contains(kFormatKey);
  const std::string format = metadata[kFormatKey];
  const std::string id = metadata[kIdKey];
  if (is_upload && format != "1" && format != "2" && format != "3") {
    return Error(ErrorReason::kUnsupportedType,
                 "the upload has format %s, from a newer release; this one reads formats 1 to 3",
                 Quote(format));
  }
  if (is_upload && !CheckUploadId(id).ok())
    return Error(ErrorReason::kDamagedFile, "the upload's id is missing or malformed");
  if (format == "3") {
    std::erase_if(metadata, [](const auto& item) { return item.first.starts_with(kMarkPrefix); });
    contents.MarkAsUpload(
        id, std::make_shared<const Labels>(
                Labels{.attributes = metadata.empty() ? "" : EncodeTextAttributes(metadata)}));
    return contents;
  }
  if (contents.From().size() != 1) {
    return Error(ErrorReason::kDamagedFile,
                 "its suffix is reserved for files with one tensor, and it has %d: rename it",
                 contents.From().size());
  }
  TS_ASSIGN_OR_RETURN(StoredTensor tensor, contents.TensorOf(contents.From().front()));
  if (!is_upload) return Contents::Of(tensor);

  if (metadata.contains(kComplexKey)) {
    TS_ASSIGN_OR_RETURN(tensor.layout.spec, ComplexSpec(tensor.layout.spec, metadata[kComplexKey]));
  }
  tensor.labels = nullptr;  // The marks are no attributes.
  if (format == "2") TS_RETURN_IF_ERROR(ApplySecondFormat(metadata, tensor));
  Contents single = Contents::Of(tensor);
  single.MarkAsUpload(id, nullptr);
  return single;
}

}  // namespace tensorslice::format
