// The totals that take an element at a time. Each is a vector of some `Total`, which has Add, Merge
// and Finish for one result.
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "summary/totals.h"
#include "tensorslice/cast.h"

namespace tensorslice::cpu {
namespace {

__extension__ using Int128 = __int128;

template <typename Value>
void WriteAs(DataType type, DataType from, Value value, std::byte* out) {
  Cast(from, type, std::as_bytes(std::span(&value, 1)), out);
}

template <typename Integer>
struct ExactSum {
  using Value = Integer;

  void Add(Integer value, bool /*skips_nan*/) { sum += value; }
  void Merge(const ExactSum& later) { sum += later.sum; }

  // A sum wraps around as NumPy's does. A mean never has.
  void Finish(const Summary& summary, int64_t elements, std::byte* out) const {
    const int64_t divisor = summary.statistic == Statistic::kMean ? elements : 1;
    if (summary.type == DataType::kFloat64) {
      const auto mean = static_cast<double>(static_cast<long double>(sum) / divisor);
      return WriteAs(summary.type, DataType::kFloat64, mean, out);
    }
    Int128 quotient = divisor == 1 ? sum : sum / divisor;
    const Int128 twice_the_rest = 2 * (sum - quotient * divisor) * (sum < 0 ? -1 : 1);
    if (twice_the_rest > divisor || (twice_the_rest == divisor && quotient % 2 != 0))
      quotient += sum < 0 ? -1 : 1;
    WriteAs(summary.type, DataType::kUint64, static_cast<uint64_t>(quotient), out);
  }

  Int128 sum = 0;
};

struct ComplexSum {
  using Value = std::complex<double>;

  void Add(Value value, bool skips_nan) {
    if (skips_nan && (std::isnan(value.real()) || std::isnan(value.imag()))) return;
    sum += value;
    ++count;
  }
  void Merge(const ComplexSum& later) {
    sum += later.sum;
    count += later.count;
  }
  void Finish(const Summary& summary, int64_t /*elements*/, std::byte* out) const {
    if (summary.statistic == Statistic::kCount)
      return WriteAs(summary.type, DataType::kInt64, count, out);
    if (summary.statistic != Statistic::kMean)
      return WriteAs(summary.type, DataType::kComplex128, sum, out);
    // NumPy divides by a complex count, so a part that is not finite makes the other NaN.
    const Value spread(sum.real() + 0 * sum.imag(), sum.imag() - 0 * sum.real());
    WriteAs(summary.type, DataType::kComplex128, spread / static_cast<double>(count), out);
  }

  Value sum;
  int64_t count = 0;
};

struct CountOfTimes {
  using Value = int64_t;

  void Add(int64_t time, bool /*skips_nan*/) { count += time != INT64_MIN ? 1 : 0; }
  void Merge(const CountOfTimes& later) { count += later.count; }
  void Finish(const Summary& summary, int64_t /*elements*/, std::byte* out) const {
    WriteAs(summary.type, DataType::kInt64, count, out);
  }

  int64_t count = 0;
};

// All NaNs count as one value, which is the highest.
template <typename Number, DataType kType>
struct Mode {
  using Value = Number;

  void Add(Number value, bool /*skips_nan*/) { values.push_back(value); }
  void Merge(const Mode& later) {
    values.insert(values.end(), later.values.begin(), later.values.end());
  }
  void Finish(const Summary& summary, int64_t /*elements*/, std::byte* out) {
    const auto is_less = [](Number a, Number b) {
      return a < b || (std::is_floating_point_v<Number> && std::isnan(b) && !std::isnan(a));
    };
    std::ranges::sort(values, is_less);
    std::span<const Number> longest;
    for (auto first = values.begin(), end = first; first != values.end(); first = end) {
      end = std::upper_bound(first, values.end(), *first, is_less);
      if (end - first > std::ssize(longest)) longest = {first, end};
    }
    WriteAs(summary.type, kType, longest.front(), out);
  }

  std::vector<Number> values;
};

template <typename Total>
class ScalarTotals final : public Totals {
 public:
  ScalarTotals(const Summary& summary, DataType type) : summary_(summary), element_type_(type) {}

  DataType element_type() const override { return element_type_; }

  // Copying keeps the room that a total has allocated.
  void Reset(int64_t count) override { totals_.assign(count, Total()); }

  void AddColumns(const Matrix& matrix, int64_t first) override {
    for (int64_t row = 0; row < matrix.rows; ++row) {
      for (int64_t column = 0; column < matrix.columns; ++column)
        totals_[first + column].Add(ValueAt(matrix, row, column), skips_nan_);
    }
  }

  void AddRows(const Matrix& matrix, int64_t first) override {
    for (int64_t row = 0; row < matrix.rows; ++row) {
      Total total = std::move(totals_[first + row]);
      for (int64_t column = 0; column < matrix.columns; ++column)
        total.Add(ValueAt(matrix, row, column), skips_nan_);
      totals_[first + row] = std::move(total);
    }
  }

  void Merge(const Totals& later, const Strands& strands, int64_t /*elements*/) override {
    const std::vector<Total>& more = static_cast<const ScalarTotals&>(later).totals_;
    for (int64_t result = 0; result < strands.results; ++result) {
      for (int64_t strand = 0; strand < strands.count; ++strand)
        totals_[strands.first_result + result].Merge(more[strands.IndexOf(result, strand)]);
    }
  }

  void Finish(int64_t elements, std::byte* out) override {
    for (size_t i = 0; Total & total : totals_)
      total.Finish(summary_, elements, out + i++ * ByteWidth(summary_.type));
  }

 private:
  using Value = typename Total::Value;

  static Value ValueAt(const Matrix& matrix, int64_t row, int64_t column) {
    Value value;
    std::memcpy(static_cast<void*>(&value),
                matrix.from + row * matrix.row_stride + column * sizeof(Value), sizeof(Value));
    return value;
  }

  const Summary& summary_;
  const DataType element_type_;
  const bool skips_nan_ = summary_.skips_nan || summary_.statistic == Statistic::kCount;
  std::vector<Total> totals_;
};

template <typename Total>
std::unique_ptr<Totals> MakeScalarTotals(const Summary& summary, DataType type) {
  return std::make_unique<ScalarTotals<Total>>(summary, type);
}

}  // namespace

std::unique_ptr<Totals> ScalarTotalsFor(const Summary& summary) {
  using enum DataType;
  const DataType type = summary.input.result.type();
  if (IsTime(type)) return MakeScalarTotals<CountOfTimes>(summary, kInt64);
  if (TraitsOf(type).kind == TypeKind::kComplex)
    return MakeScalarTotals<ComplexSum>(summary, kComplex128);
  if (summary.statistic == Statistic::kMode) {
    if (type == kUint64) return MakeScalarTotals<Mode<uint64_t, kUint64>>(summary, kUint64);
    if (IsInteger(type)) return MakeScalarTotals<Mode<int64_t, kInt64>>(summary, kInt64);
    return MakeScalarTotals<Mode<double, kFloat64>>(summary, kFloat64);
  }
  if (type == kUint64) return MakeScalarTotals<ExactSum<uint64_t>>(summary, kUint64);
  if (type == kUint32) return MakeScalarTotals<ExactSum<uint32_t>>(summary, kUint32);
  if (type == kInt64) return MakeScalarTotals<ExactSum<int64_t>>(summary, kInt64);
  return MakeScalarTotals<ExactSum<int32_t>>(summary, kInt32);
}

}  // namespace tensorslice::cpu
