#include "format/attribute_set.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "json.h"
#include "tensorslice/cast.h"
#include "tensorslice/catalog.h"

namespace tensorslice::format {
namespace {

std::string SpellReal(DataType type, std::span<const std::byte> element) {
  const TypeKind kind = TraitsOf(type).kind;
  if (kind == TypeKind::kBool) return element[0] != std::byte{0} ? "true" : "false";
  if (kind == TypeKind::kSigned)
    return absl::StrCat(ElementAs<int64_t>(DataType::kInt64, type, element, 0));
  if (kind == TypeKind::kUnsigned)
    return absl::StrCat(ElementAs<uint64_t>(DataType::kUint64, type, element, 0));
  const auto value = ElementAs<double>(DataType::kFloat64, type, element, 0);
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return std::isnan(value) ? "NaN" : nlohmann::json(value).dump();
}

// Takes the nested values from the front of `values`.
void AppendNested(std::span<const int64_t> shape, bool is_text,
                  std::span<const std::string>& values, std::string& out) {
  if (shape.empty()) {
    out += is_text ? QuoteJson(values.front()) : values.front();
    values = values.subspan(1);
    return;
  }
  out += '[';
  for (int64_t i = 0; i < shape.front(); ++i)
    AppendNested(shape.subspan(1), is_text, values, out.append(i > 0 ? "," : ""));
  out += ']';
}

std::string& BeginMember(const std::string& name, std::string& object) {
  return object.append(object.empty() ? "{" : ",").append(QuoteJson(name)).append(":");
}

}  // namespace

std::string SpellNumber(StoredType stored, std::span<const std::byte> number) {
  std::array<std::byte, 2 * sizeof(double)> room{};
  const std::span<std::byte> element = std::span(room).first(number.size());
  std::ranges::copy(number, element.begin());
  stored.Swap(element);
  if (TraitsOf(stored.type).kind != TypeKind::kComplex)
    return SpellReal(NumberTypeOf(stored.type), element);
  const DataType part = PartOf(stored.type);
  return absl::StrCat("[", SpellReal(part, element.first(ByteWidth(part))), ",",
                      SpellReal(part, element.last(ByteWidth(part))), "]");
}

void AttributeSet::AddNumbers(const std::string& name, const Shape& shape, StoredType stored,
                              std::span<const std::byte> values) {
  std::vector<std::string> spelled;
  for (; !values.empty(); values = values.subspan(stored.bytes()))
    spelled.push_back(SpellNumber(stored, values.first(stored.bytes())));
  AddJson(name, shape, NameOf(stored.type), std::move(spelled));
}

void AttributeSet::AddTexts(const std::string& name, const Shape& shape,
                            std::vector<std::string> values) {
  AddJson(name, shape, NameOf(DataType::kUnicode), std::move(values));
}

void AttributeSet::AddJson(const std::string& name, const Shape& shape, std::string_view type_name,
                           std::vector<std::string> values) {
  attributes_[name] = {shape, std::string(type_name), std::move(values)};
}

std::vector<std::string> AttributeSet::TextsOf(const std::string& name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end() || !found->second.is_text()) return {};
  return found->second.values;
}

std::vector<int64_t> AttributeSet::IntegersOf(const std::string& name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return {};
  std::vector<int64_t> integers;
  for (const std::string& value : found->second.values) {
    if (!absl::SimpleAtoi(value, &integers.emplace_back())) return {};
  }
  return integers;
}

void AttributeSet::Erase(std::initializer_list<const char*> names) {
  for (const char* name : names) attributes_.erase(name);
}

void AttributeSet::ReadAsNetcdf() {
  is_netcdf_ = true;
  for (auto& [name, attribute] : attributes_) {
    if (attribute.values.size() == 1) attribute.shape.clear();
    for (std::string& value : attribute.values) std::erase(value, '\0');
  }
}

Labels AttributeSet::ToLabels() const {
  std::string all;
  std::string types;
  for (const auto& [name, attribute] : attributes_) {
    std::span<const std::string> values = attribute.values;
    AppendNested(attribute.shape, attribute.is_text(), values, BeginMember(name, all));
    if (!attribute.is_text() || !is_netcdf_)
      BeginMember(name, types) += QuoteJson(attribute.type_name);
  }
  for (std::string* object : {&all, &types}) {
    if (!object->empty()) *object += '}';
  }
  if (is_too_large_ || all.size() + types.size() > kMaxAttributeBytes) return {{}, std::nullopt};
  return {{}, std::move(all), std::move(types)};
}

}  // namespace tensorslice::format
