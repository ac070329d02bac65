#include "format/conventions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "labels.h"
#include "tensorslice/cast.h"
#include "tensorslice/catalog.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

constexpr std::array kDecodingAttributes = {"_Unsigned", "_FillValue", "missing_value",
                                            "scale_factor", "add_offset"};

void AppendValues(const nlohmann::json& value, nlohmann::json& list) {
  if (!value.is_array()) {
    if (!value.is_null()) list.push_back(value);
    return;
  }
  for (const nlohmann::json& inner : value) AppendValues(inner, list);
}

// The attributes of one tensor. An array of one value counts as that value.
class AttributeTree {
 public:
  static absl::StatusOr<AttributeTree> Of(const Labels* labels) {
    AttributeTree tree;
    if (labels == nullptr) return tree;
    if (!labels->attributes) {
      return Error(ErrorReason::kLimitExceeded, "its attributes pass the limit of %s",
                   FormatBytes(kMaxAttributeBytes));
    }
    const HeaderSource unlimited(std::span<const std::byte>{});
    for (auto [text, json] : {std::pair(&*labels->attributes, &tree.values),
                              std::pair(&labels->attribute_types, &tree.types)}) {
      if (text->empty()) continue;
      TS_ASSIGN_OR_RETURN(*json, ParseJsonObject(unlimited, *text));
    }
    return tree;
  }

  nlohmann::json ListOf(const char* name) const {
    nlohmann::json list = nlohmann::json::array();
    if (const auto found = values.find(name); found != values.end()) AppendValues(*found, list);
    return list;
  }

  std::string Text(const char* name) const {
    const nlohmann::json list = ListOf(name);
    std::string text = list.empty() ? "" : list[0].is_string() ? TextOf(list[0]) : list[0].dump();
    absl::StripAsciiWhitespace(&text);
    return text;
  }

  bool IsFloat32(const char* name) const {
    return types.value(name, nlohmann::json()) == "float32";
  }

  nlohmann::json values = nlohmann::json::object();
  nlohmann::json types = nlohmann::json::object();
};

std::optional<double> NumberIn(const nlohmann::json& value) {
  return value.is_number() ? value.get<double>() : NumberInText(TextOf(value));
}

absl::StatusOr<std::optional<double>> FactorOf(const AttributeTree& attributes, const char* name) {
  const nlohmann::json list = attributes.ListOf(name);
  if (list.empty()) return std::nullopt;
  if (list.size() > 1) {
    return Error(
        ErrorReason::kUnsupportedType,
        "its %s is not one number but %d, as for bands or pages that differ; read it as stored",
        name, list.size());
  }
  const std::optional<double> number = NumberIn(list[0]);
  if (!number) return Error(ErrorReason::kDamagedFile, "its %s is not one number", name);
  return attributes.IsFloat32(name) ? static_cast<float>(*number) : *number;
}

template <typename Number>
uint64_t BitsAs(DataType type, DataType from, Number number) {
  uint64_t bits = 0;
  Cast(from, type, std::as_bytes(std::span(&number, 1)), reinterpret_cast<std::byte*>(&bits));
  return bits;
}

double ValueOfBits(DataType type, uint64_t bits) {
  return ElementAs<double>(DataType::kFloat64, type, std::as_bytes(std::span(&bits, 1)), 0);
}

// Returns the element that a mark stands for, if any does. A float is rounded to the tensor's type.
// An integer may be spelled with the sign that the file declares, or with the true one.
std::optional<uint64_t> BitsOfMark(const nlohmann::json& mark, double number, DataType declared,
                                   DataType stored) {
  if (TraitsOf(stored).kind == TypeKind::kFloat) {
    const uint64_t bits = BitsAs(stored, DataType::kFloat64, number);
    return std::isinf(ValueOfBits(stored, bits)) == std::isinf(number) ? std::optional(bits)
                                                                       : std::nullopt;
  }
  for (const DataType type : {declared, stored}) {
    const uint64_t bits = mark.is_number_integer()
                              ? BitsAs(type, DataType::kUint64, mark.get<uint64_t>())
                              : BitsAs(type, DataType::kFloat64, number);
    if (ValueOfBits(type, bits) == number) return bits;
  }
  return std::nullopt;
}

// Zarr 2 gives every array a fill value, by default 0. Only beside names of axes is it xarray's
// mark.
bool MasksFill(const StoredTensor& tensor) {
  return tensor.chunking != nullptr && tensor.chunking->fill_is_missing_value &&
         tensor.labels->names_dimensions;
}

// Returns whether there is any mark but NaN, even one that no element can equal.
bool AddMissingValues(const StoredTensor& tensor, const AttributeTree& attributes,
                      Decoding& decoding) {
  bool has_mark = false;
  const auto add = [&](uint64_t bits) {
    const double value = ValueOfBits(decoding.stored, bits);
    if (std::isnan(value)) return;
    has_mark = true;
    decoding.missing.push_back(bits);
    if (value == 0) decoding.missing.push_back(BitsAs(decoding.stored, DataType::kFloat64, -value));
  };
  for (const char* name : {"_FillValue", "missing_value"}) {
    for (const nlohmann::json& mark : attributes.ListOf(name)) {
      std::optional<double> number = NumberIn(mark);
      if (!number || std::isnan(*number)) continue;
      if (attributes.IsFloat32(name)) number = static_cast<float>(*number);
      has_mark = true;
      if (const auto bits = BitsOfMark(mark, *number, tensor.layout.spec.type(), decoding.stored))
        add(*bits);
    }
  }
  if (MasksFill(tensor)) {
    uint64_t bits = 0;
    tensor.chunking->fill.copy(reinterpret_cast<char*>(&bits), ByteWidth(decoding.stored));
    StoredType{decoding.stored, tensor.layout.byte_order}.Swap(
        std::as_writable_bytes(std::span(&bits, 1)).first(ByteWidth(decoding.stored)));
    add(bits);
  }
  std::ranges::sort(decoding.missing);
  decoding.missing.erase(std::ranges::unique(decoding.missing).begin(), decoding.missing.end());
  return has_mark;
}

DataType WithSign(DataType type, const std::string& is_unsigned) {
  const TypeKind kind = TraitsOf(type).kind;
  const TypeKind wanted =
      kind == TypeKind::kSigned && absl::EqualsIgnoreCase(is_unsigned, "true") ? TypeKind::kUnsigned
      : kind == TypeKind::kUnsigned && absl::EqualsIgnoreCase(is_unsigned, "false")
          ? TypeKind::kSigned
          : kind;
  if (wanted == kind) return type;
  return std::ranges::find_if(kDataTypes,
                              [&](const TypeTraits& other) {
                                return other.kind == wanted && other.bytes == ByteWidth(type);
                              })
      ->type;
}

// These are xarray's rules, but for a scale that is an integer, which would truncate there.
DataType FloatTypeOf(const Decoding& decoding, const AttributeTree& attributes) {
  const bool is_integer = IsInteger(decoding.stored);
  if (!decoding.is_packed() && !is_integer) return decoding.stored;
  bool is_single = ByteWidth(decoding.stored) <= 2;
  if (decoding.is_packed()) is_single = attributes.IsFloat32("scale_factor");
  if (decoding.offset)
    is_single &=
        attributes.IsFloat32("add_offset") && (!is_integer || ByteWidth(decoding.stored) != 4);
  return is_single ? DataType::kFloat32 : DataType::kFloat64;
}

// Most tensors have none of the attributes, which shows without parsing.
bool MayBeEncoded(const StoredTensor& tensor) {
  if (tensor.labels == nullptr) return false;
  const std::optional<std::string>& text = tensor.labels->attributes;
  return !text || MasksFill(tensor) ||
         std::ranges::any_of(kDecodingAttributes,
                             [&](const char* name) { return absl::StrContains(*text, name); });
}

}  // namespace

std::optional<double> NumberInText(const std::string& text) {
  double number = 0;
  if (absl::SimpleAtod(text, &number)) return number;
  std::string bytes;
  if (!text.ends_with('=') || !absl::Base64Unescape(text, &bytes) || bytes.size() != sizeof(number))
    return std::nullopt;
  std::memcpy(&number, bytes.data(), sizeof(number));
  return number;
}

absl::StatusOr<std::optional<Decoding>> DecodingOf(const StoredTensor& tensor) {
  const DataType declared = tensor.layout.spec.type();
  const TypeKind kind = TraitsOf(declared).kind;
  const bool is_other_number = kind == TypeKind::kComplex || kind == TypeKind::kExtended;
  if (!(IsReal(declared) || is_other_number) || !MayBeEncoded(tensor)) return std::nullopt;
  TS_ASSIGN_OR_RETURN(const AttributeTree attributes, AttributeTree::Of(tensor.labels.get()));
  Decoding decoding{WithSign(declared, attributes.Text("_Unsigned"))};
  TS_ASSIGN_OR_RETURN(decoding.scale, FactorOf(attributes, "scale_factor"));
  TS_ASSIGN_OR_RETURN(decoding.offset, FactorOf(attributes, "add_offset"));
  if (is_other_number) {
    if (!decoding.is_packed()) return std::nullopt;
    return Error(ErrorReason::kUnsupportedType, "it is packed, and %s is not decoded",
                 NameOf(declared));
  }
  const bool needs_floats = AddMissingValues(tensor, attributes, decoding) || decoding.is_packed();
  decoding.result = needs_floats ? FloatTypeOf(decoding, attributes) : decoding.stored;
  return decoding == Decoding{declared, declared} ? std::nullopt
                                                  : std::optional(std::move(decoding));
}

absl::StatusOr<Meaning> MeaningOf(const StoredTensor& tensor) {
  TS_ASSIGN_OR_RETURN(const AttributeTree attributes, AttributeTree::Of(tensor.labels.get()));
  const std::string bounds = attributes.Text("bounds");
  return Meaning{
      attributes.Text("units"), attributes.Text("calendar"),
      bounds.empty() ? attributes.Text("climatology") : bounds,
      absl::StrSplit(attributes.Text("coordinates"), absl::ByAnyChar(" ,\t\n"), absl::SkipEmpty())};
}

absl::StatusOr<Labels> LabelsOnceDecoded(Labels labels) {
  TS_ASSIGN_OR_RETURN(AttributeTree attributes, AttributeTree::Of(&labels));
  for (const char* name : kDecodingAttributes) {
    attributes.values.erase(name);
    attributes.types.erase(name);
  }
  labels.attributes = EncodeAttributes(attributes.values);
  labels.attribute_types = EncodeAttributes(attributes.types).value_or("");
  return labels;
}

}  // namespace tensorslice::format
