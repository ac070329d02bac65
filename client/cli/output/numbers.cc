#include "output/numbers.h"

#include <algorithm>
#include <cmath>
#include <complex>

namespace tensorslice::cli {

std::vector<double> ToDoubles(DataType type, std::span<const std::byte> elements) {
  std::vector<double> values(elements.size() / ByteWidth(type));
  if (TraitsOf(type).kind == TypeKind::kComplex) {
    std::vector<std::complex<double>> pairs(values.size());
    Cast(type, DataType::kComplex128, elements, reinterpret_cast<std::byte*>(pairs.data()));
    std::ranges::transform(pairs, values.begin(), [](auto pair) { return std::abs(pair); });
    return values;
  }
  Cast(NumberTypeOf(type), DataType::kFloat64, elements,
       reinterpret_cast<std::byte*>(values.data()));
  if (IsTime(type)) std::ranges::replace(values, static_cast<double>(INT64_MIN), std::nan(""));
  return values;
}

void FiniteRange::Widen(std::span<const double> values) {
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
  }
}

}  // namespace tensorslice::cli
