#include "encode/numbers.h"

#include <algorithm>
#include <cmath>
#include <complex>

namespace tensorslice {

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

ShadeRange::ShadeRange(DataType type, int64_t count)
    : is_sampled_(std::min(1.0, kSampleSize / static_cast<double>(count))) {
  if (!IsInteger(type) || ByteWidth(type) == 1) return;
  const bool is_signed = TraitsOf(type).kind == TypeKind::kSigned;
  const double end = std::ldexp(1, 8 * ByteWidth(type) - (is_signed ? 1 : 0));
  marks_ = {end - 1, end - 2};
  if (is_signed) marks_.insert(marks_.end(), {-end, 1 - end});
}

void ShadeRange::Add(double value) {
  const auto widen = [value](std::optional<std::pair<double, double>>& extent) {
    extent = extent ? std::pair(std::min(extent->first, value), std::max(extent->second, value))
                    : std::pair(value, value);
  };
  if (!std::isfinite(value)) return;
  widen(extent_with_marks_);
  if (std::ranges::count(marks_, value) > 0) return;
  widen(extent_);
  if (is_sampled_(random_)) sample_.push_back(value);
}

std::pair<double, double> ShadeRange::Choose() && {
  constexpr size_t kOneOutlierIn = 200;
  if (!extent_ || extent_->first == extent_->second)
    return extent_with_marks_.value_or(std::pair(0.0, 0.0));
  if (sample_.empty()) return *extent_;
  std::ranges::sort(sample_);
  const auto bulk = [this] {
    const size_t outliers = sample_.size() / kOneOutlierIn;
    return std::pair(sample_[outliers], sample_[sample_.size() - 1 - outliers]);
  };
  auto [low, high] = bulk();
  if (const double background = low; low == high) {  // What is rare is then all there is to see.
    std::erase(sample_, background);
    if (sample_.empty()) return *extent_;
    low = std::min(bulk().first, background);
    high = std::max(bulk().second, background);
  }
  return {low - extent_->first > high - low ? low : extent_->first,
          extent_->second - high > high - low ? high : extent_->second};
}

}  // namespace tensorslice
