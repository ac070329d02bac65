// The totals that SIMD kernels add to.
#include "summary/totals.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "tensorslice/cast.h"

namespace tensorslice::cpu {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool IsFloat(DataType type) { return TraitsOf(type).kind == TypeKind::kFloat; }

// Returns the narrowest type that kernels take, and that holds every value of `type`.
DataType KernelTypeOf(DataType type) {
  if (type == DataType::kBool) return DataType::kUint8;
  return IsFloat(type) && type != DataType::kFloat64 ? DataType::kFloat32 : NumberTypeOf(type);
}

// Adds totals of `width` bytes as if they were elements.
template <typename Total>
void AddStrands(const Adder<Total>& adder, const void* later, int64_t width, const Strands& strands,
                const Total& totals) {
  const auto* const from = static_cast<const std::byte*>(later);
  if (strands.are_adjacent) {
    adder.add_rows({from, strands.results, strands.count * width, strands.count},
                   totals.From(strands.first_result));
  } else {
    adder.add_columns({from, strands.count, strands.results * width, strands.results},
                      totals.From(strands.first_result));
  }
}

template <typename Total>
class KernelTotals : public Totals {
 public:
  DataType element_type() const final { return element_type_; }

  void AddColumns(const Matrix& matrix, int64_t first) final {
    adder_.add_columns(matrix, arrays_.From(first));
  }
  void AddRows(const Matrix& matrix, int64_t first) final {
    adder_.add_rows(matrix, arrays_.From(first));
  }

 protected:
  // `choose` is one of the SummaryKernels.
  KernelTotals(const Summary& summary, DataType type, Adder<Total> (*choose)(DataType, bool))
      : summary_(summary),
        element_type_(type),
        skips_nan_((summary.skips_nan || summary.statistic == Statistic::kCount) &&
                   IsFloat(summary.input.result.type())),
        adder_(choose(type, skips_nan_)) {}

  // Gives `count` results `arrays` arrays of zeros, which follow each other, and returns the first.
  double* Allocate(int64_t count, int arrays) {
    count_ = count;
    storage_.resize(count * arrays);
    std::memset(storage_.data(), 0, storage_.size() * sizeof(double));
    return storage_.data();
  }

  const Summary& summary_;
  const DataType element_type_;
  const bool skips_nan_;
  const Adder<Total> adder_;
  int64_t count_ = 0;
  std::vector<double> storage_;
  Total arrays_{};  // These point into storage_.
};

class SumTotals final : public KernelTotals<Sums> {
 public:
  SumTotals(const Summary& summary, DataType type)
      : KernelTotals(summary, type, BestSummaryKernels().sums) {}

  void Reset(int64_t count) override {
    double* const first = Allocate(count, skips_nan_ ? 2 : 1);
    arrays_ = {first, skips_nan_ ? first + count : nullptr};
  }

  void Merge(const Totals& later, const Strands& strands, int64_t /*elements*/) override {
    const Sums& more = static_cast<const SumTotals&>(later).arrays_;
    auto adder = BestSummaryKernels().sums(DataType::kFloat64, /*skips_nan=*/false);
    adder.add_rows = BestSummaryKernels().add_neighbours;
    AddStrands(adder, more.sums, sizeof(double), strands, {arrays_.sums});
    if (skips_nan_) AddStrands(adder, more.counts, sizeof(double), strands, {arrays_.counts});
  }

  void Finish(int64_t elements, std::byte* out) override {
    const auto divide = BestSummaryKernels().divide;
    if (summary_.statistic == Statistic::kMean)
      return divide(arrays_, static_cast<double>(elements), count_, summary_.type, out);
    if (summary_.statistic == Statistic::kSum)
      return divide({arrays_.sums}, 1, count_, summary_.type, out);
    if (skips_nan_) return divide({arrays_.counts}, 1, count_, summary_.type, out);
    std::fill_n(reinterpret_cast<int64_t*>(out), count_, elements);
  }
};

class MomentTotals final : public KernelTotals<Moments> {
 public:
  MomentTotals(const Summary& summary, DataType type)
      : KernelTotals(summary, type, BestSummaryKernels().moments) {}

  void Reset(int64_t count) override {
    double* const first = Allocate(count, skips_nan_ ? 4 : 3);
    arrays_ = {first, first + count, first + 2 * count, first + (skips_nan_ ? 3 * count : 0)};
    std::fill_n(first, count, kNan);
  }

  void Merge(const Totals& later, const Strands& strands, int64_t elements) override {
    const auto& more = static_cast<const MomentTotals&>(later);
    for (int64_t result = 0; result < strands.results; ++result) {
      const int64_t i = strands.first_result + result;
      Spread all = SpreadOf(i, elements);
      for (int64_t strand = 0; strand < strands.count; ++strand)
        all.Include(more.SpreadOf(strands.IndexOf(result, strand), strands.elements));
      if (all.count == 0) continue;
      // The mean becomes the shift, so that an odd first element does no harm.
      arrays_.shifts[i] = all.shift + all.mean;
      const double rest = (all.shift - arrays_.shifts[i]) + all.mean;
      arrays_.sums[i] = rest * all.count;
      arrays_.squares[i] = all.squares + rest * rest * all.count;
      if (skips_nan_) arrays_.counts[i] = all.count;
    }
  }

  void Finish(int64_t elements, std::byte* out) override {
    for (int64_t i = 0; i < count_; ++i) {
      const Spread spread = SpreadOf(i, elements);
      const double freedom = std::max(spread.count - summary_.ddof, 0.0);
      const double variance = skips_nan_ && freedom == 0 ? kNan : spread.squares / freedom;
      arrays_.sums[i] = summary_.statistic == Statistic::kStd ? std::sqrt(variance) : variance;
    }
    BestSummaryKernels().divide({arrays_.sums}, 1, count_, summary_.type, out);
  }

 private:
  struct Spread {
    // Chan's formula.
    void Include(const Spread& other) {
      if (other.count == 0) return;
      if (count == 0) shift = other.shift;
      const double gap = (other.shift - shift) + (other.mean - mean);
      const double share = other.count / (count + other.count);
      squares += other.squares + gap * gap * (count * share);
      mean += gap * share;
      count += other.count;
    }

    double count = 0;
    double shift = 0;
    double mean = 0;     // Less the shift.
    double squares = 0;  // Of the distances from the mean.
  };

  Spread SpreadOf(int64_t i, int64_t elements) const {
    const double count = skips_nan_ ? arrays_.counts[i] : static_cast<double>(elements);
    if (count == 0) return {};
    const double mean = arrays_.sums[i] / count;
    const double squares = arrays_.squares[i] - arrays_.sums[i] * mean;
    const bool has_overflowed = std::isinf(arrays_.squares[i]) && std::isfinite(mean);
    return {count, arrays_.shifts[i], mean,
            has_overflowed ? arrays_.squares[i] : std::max(squares, 0.0)};
  }
};

class ExtremeTotals final : public KernelTotals<Extremes> {
 public:
  ExtremeTotals(const Summary& summary, DataType type)
      : KernelTotals(summary, type, BestSummaryKernels().extremes) {
    const bool is_max = summary.statistic == Statistic::kMax;
    const uint64_t sign = uint64_t{1} << (8U * ByteWidth(type) - 1);
    arrays_.width = ByteWidth(type);
    if (IsFloat(type)) {
      const double lowest = skips_nan_ ? kNan : (is_max ? -HUGE_VAL : HUGE_VAL);
      Cast(DataType::kFloat64, type, std::as_bytes(std::span(&lowest, 1)), lowest_.data());
      arrays_.flips = is_max ? 0 : sign;
      return;
    }
    // NaT is the lowest count, and a bias of -1 makes it the highest.
    arrays_.bias = IsTime(summary.type) && is_max != summary.skips_nan ? -1 : 0;
    arrays_.flips = (TraitsOf(type).kind == TypeKind::kUnsigned ? sign : 0) ^ (is_max ? 0 : ~0UL);
    const uint64_t lowest = (sign ^ arrays_.flips) - arrays_.bias;
    std::memcpy(lowest_.data(), &lowest, sizeof(lowest));
  }

  void Reset(int64_t count) override {
    count_ = count;
    const int64_t bytes = count * arrays_.width;
    storage_.resize(bytes / sizeof(double) + 1);
    arrays_.values = reinterpret_cast<std::byte*>(storage_.data());
    std::memcpy(arrays_.values, lowest_.data(), arrays_.width);
    for (int64_t done = arrays_.width; done < bytes; done *= 2)
      std::memcpy(arrays_.values + done, arrays_.values, std::min(done, bytes - done));
  }

  void Merge(const Totals& later, const Strands& strands, int64_t /*elements*/) override {
    const Extremes& more = static_cast<const ExtremeTotals&>(later).arrays_;
    AddStrands(adder_, more.values, more.width, strands, arrays_);
  }

  void Finish(int64_t /*elements*/, std::byte* out) override {
    const std::span<const std::byte> values(arrays_.values, count_ * arrays_.width);
    if (NumberTypeOf(summary_.type) != element_type_)
      return Cast(element_type_, summary_.type, values, out);
    std::memcpy(out, values.data(), values.size());
  }

 private:
  Element lowest_{};  // Has the lowest key.
};

}  // namespace

bool Totals::NeedsElements(const Summary& summary) {
  const DataType type = summary.input.result.type();
  return summary.input.result.element_count() > 0 &&
         (summary.statistic != Statistic::kCount || !IsInteger(KernelTypeOf(type)) || IsTime(type));
}

std::unique_ptr<Totals> Totals::For(const Summary& summary) {
  using enum Statistic;
  const DataType input = summary.input.result.type();
  const DataType type = KernelTypeOf(input);
  const Statistic statistic = summary.statistic;
  if (statistic == kMin || statistic == kMax) return std::make_unique<ExtremeTotals>(summary, type);
  if (statistic == kStd || statistic == kVar) {
    const bool fits_float32 = type == DataType::kFloat32 || ByteWidth(type) <= 2;
    return std::make_unique<MomentTotals>(summary,
                                          fits_float32 ? DataType::kFloat32 : DataType::kFloat64);
  }
  // Below 2^52, float64 holds a sum, and tells a tie of its mean from what is near one.
  const int sum_bits =
      8 * ByteWidth(type) + static_cast<int>(std::bit_width<uint64_t>(summary.InputElementsOf(1)));
  if (statistic == kCount && IsInteger(input))
    return std::make_unique<SumTotals>(summary, DataType::kUint8);
  if (statistic != kMode && (IsFloat(type) || (IsInteger(type) && sum_bits <= 52) ||
                             (statistic == kCount && input == DataType::kBool)))
    return std::make_unique<SumTotals>(summary, type);
  return ScalarTotalsFor(summary);
}

}  // namespace tensorslice::cpu
