#include <complex>

#include "absl/strings/str_cat.h"
#include "encode/float_text.h"
#include "encode/numbers.h"
#include "encode/time_text.h"
#include "encoders.h"

namespace tensorslice {

absl::Status TextEncoder::Append(std::span<const std::byte> elements, ByteSink& file) {
  const int64_t width = spec_.element_bytes();
  std::string text;
  unwritten_.insert(unwritten_.end(), elements.begin(), elements.end());
  const int64_t count = std::ssize(unwritten_) / width;
  for (int64_t i = 0; i < count; ++i) Spell(std::span(unwritten_).subspan(i * width, width), text);
  unwritten_.erase(unwritten_.begin(), unwritten_.begin() + count * width);
  return file.WriteText(text);
}

// An escape takes six bytes, and a text is copied a few times on its way.
Demand TextEncoder::demand() const { return {Work::kCompute, 24 * spec_.element_bytes()}; }

// A narrow float gets the digits of a double, since that is what most readers parse it as.
std::string PlainTextOf(DataType type, std::span<const std::byte> element) {
  using enum DataType;
  const TypeKind kind = TraitsOf(type).kind;
  if (kind == TypeKind::kFloat)
    return FormatFloat(ElementAs<double>(kFloat64, type, element, 0), kFloat64);
  if (kind == TypeKind::kExtended) return FormatFloat128(element);
  if (kind == TypeKind::kComplex)
    return FormatComplex(ElementAs<std::complex<double>>(kComplex128, type, element, 0), kFloat64);
  if (kind == TypeKind::kUnsigned)
    return absl::StrCat(ElementAs<uint64_t>(kUint64, type, element, 0));
  const auto count = ElementAs<int64_t>(kInt64, type, element, 0);
  const bool is_plain = !IsTime(type) || (kind == TypeKind::kTimedelta && count != INT64_MIN);
  return is_plain ? absl::StrCat(count) : FormatTime(count, type);
}

}  // namespace tensorslice
