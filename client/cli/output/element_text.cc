#include "output/element_text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "encode/float_text.h"
#include "encode/numbers.h"
#include "encode/time_text.h"
#include "format/element_type.h"
#include "output/string_text.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

ElementText StyleBools(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const char* true_text = spec.rank() == 0 ? "True" : " True";
  return [=](int64_t i) { return bytes[i] != std::byte{0} ? true_text : "False"; };
}

ElementText StyleIntegers(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const auto digits = [bytes, type = spec.type()](int64_t i) {
    return TraitsOf(type).kind == TypeKind::kUnsigned
               ? std::to_string(ElementAs<uint64_t>(DataType::kUint64, type, bytes, i))
               : std::to_string(ElementAs<int64_t>(DataType::kInt64, type, bytes, i));
  };
  size_t width = 0;
  for (int64_t i = 0; i < spec.element_count(); ++i) width = std::max(width, digits(i).size());
  return [=](int64_t i) { return absl::StrFormat("%*s", static_cast<int>(width), digits(i)); };
}

ElementText StyleFloats(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const DataType type = spec.type();
  std::vector<double> values = ToDoubles(type, bytes);
  if (type == DataType::kBfloat16 || ByteWidth(type) == 1) {
    return [values = std::move(values)](int64_t i) {
      return std::isnan(values[i]) ? "nan" : absl::StrFormat("%g", values[i]);
    };
  }
  if (spec.rank() == 0) return [=](int64_t i) { return FormatFloat(values[i], type); };
  const AlignedFloats aligned(values, type);
  return [aligned, values = std::move(values)](int64_t i) { return aligned(values[i]); };
}

ElementText StyleComplex(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const DataType part = PartOf(spec.type());
  std::vector<double> real;
  std::vector<double> imag;
  for (const double value : ToDoubles(part, bytes))
    (real.size() == imag.size() ? real : imag).push_back(value);
  if (spec.rank() == 0) return [=](int64_t i) { return FormatComplex({real[i], imag[i]}, part); };
  const AlignedFloats left(real, part);
  const AlignedFloats right(imag, part, AlignedFloats::Sign::kAlways);
  return [left, right, real = std::move(real), imag = std::move(imag)](int64_t i) {
    std::string text = left(real[i]) + right(imag[i]);
    text.insert(text.find_last_not_of(' ') + 1, "j");
    return text;
  };
}

// Dates are quoted, and differences are plain counts.
ElementText StyleTimes(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const DataType type = spec.type();
  const auto at = [=](int64_t i) { return ElementAs<int64_t>(DataType::kInt64, type, bytes, i); };
  const auto text = [at, type, is_alone = spec.rank() == 0](int64_t i) {
    const int64_t count = at(i);
    if (is_alone) return FormatTime(count, type);
    const bool is_count = TraitsOf(type).kind == TypeKind::kTimedelta && count != INT64_MIN;
    return is_count ? std::to_string(count) : "'" + FormatTime(count, type) + "'";
  };
  // NumPy measures only the earliest and the latest, and NaT.
  int64_t earliest = -1;
  int64_t latest = -1;
  size_t width = 0;
  for (int64_t i = 0; i < spec.element_count(); ++i) {
    if (at(i) == INT64_MIN) width = text(i).size();
    if (at(i) != INT64_MIN && (earliest < 0 || at(i) < at(earliest))) earliest = i;
    if (at(i) != INT64_MIN && (latest < 0 || at(i) > at(latest))) latest = i;
  }
  if (earliest >= 0) width = std::max({width, text(earliest).size(), text(latest).size()});
  return [=](int64_t i) { return absl::StrFormat("%*s", static_cast<int>(width), text(i)); };
}

ElementText StylePairs(std::span<const std::byte> bytes) {
  const auto value = [](unsigned code) {
    constexpr std::array kMagnitudes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
    return (code & 8U) != 0 ? -kMagnitudes[code & 7U] : kMagnitudes[code & 7U];
  };
  return [=](int64_t i) {
    const auto pair = std::to_integer<unsigned>(bytes[i]);
    return absl::StrFormat("(%g, %g)", value(pair), value(pair >> 4U));
  };
}

// NumPy prints a lone str bare. Here its lines are kept, and other control characters escaped.
ElementText StyleTexts(const TensorSpec& spec, std::span<const std::byte> bytes) {
  return [spec, bytes](int64_t i) {
    const auto element = bytes.subspan(i * spec.element_bytes(), spec.element_bytes());
    if (spec.rank() > 0 || spec.type() == DataType::kBytes)
      return PythonLiteral(spec.type(), element);
    std::vector<std::string> lines = absl::StrSplit(format::Unpadded(spec.type(), element), '\n');
    for (std::string& line : lines) line = Escape(line);
    return absl::StrJoin(lines, "\n");
  };
}

}  // namespace

ElementText StyleElements(const TensorSpec& spec, std::span<const std::byte> bytes) {
  switch (TraitsOf(spec.type()).kind) {
    case TypeKind::kBool:
      return StyleBools(spec, bytes);
    case TypeKind::kSigned:
    case TypeKind::kUnsigned:
      return StyleIntegers(spec, bytes);
    case TypeKind::kFloat:
      return StyleFloats(spec, bytes);
    case TypeKind::kPacked:
      return StylePairs(bytes);
    case TypeKind::kExtended:
      return [=](int64_t i) {
        return FormatFloat128(bytes.subspan(i * ByteWidth(DataType::kFloat128)));
      };
    case TypeKind::kText:
      return StyleTexts(spec, bytes);
    case TypeKind::kDatetime:
    case TypeKind::kTimedelta:
      return StyleTimes(spec, bytes);
    case TypeKind::kComplex:
      break;
  }
  return StyleComplex(spec, bytes);
}

}  // namespace tensorslice::cli
