// A *fold* says how elements of the type `Stored` are added to a kind of `Total`. Its `Vector`
// holds running totals in registers, and `kVectors` of those are at work at once:
//
//   OpenColumns, Add..., CloseColumns    each lane belongs to another result
//   OpenRow, Add..., Include..., CloseRow  all lanes belong to one result
#if defined(TENSORSLICE_CPU_SUMMARY_FOLDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_SUMMARY_FOLDS_INL_H_
#undef TENSORSLICE_CPU_SUMMARY_FOLDS_INL_H_
#else
#define TENSORSLICE_CPU_SUMMARY_FOLDS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "summary/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Stored, typename Tag>
HWY_INLINE auto LoadLanes(Tag /*d*/, const std::byte* from) {
  using Lanes = hn::Rebind<Stored, Tag>;  // They are loaded as bytes, which need no alignment.
  if constexpr (hn::MaxLanes(Lanes()) == 1) {
    Stored one;
    std::memcpy(&one, from, sizeof(one));
    return hn::LoadU(Lanes(), &one);
  } else {
    return hn::BitCast(Lanes(), hn::LoadU(hn::Repartition<uint8_t, Lanes>(),
                                          reinterpret_cast<const uint8_t*>(from)));
  }
}

template <typename Stored, typename Tag>
HWY_INLINE hn::Vec<Tag> LoadAsDoubles(Tag d, const std::byte* from) {
  if constexpr (std::is_same_v<Stored, double>) {
    return LoadLanes<double>(d, from);
  } else if constexpr (std::is_same_v<Stored, uint32_t>) {
    const auto lowered =
        hn::Xor(LoadLanes<int32_t>(d, from), hn::Set(hn::Rebind<int32_t, Tag>(), INT32_MIN));
    return hn::Sub(hn::PromoteTo(d, lowered), hn::Set(d, INT32_MIN));
  } else {
    return hn::PromoteTo(d, LoadLanes<Stored>(d, from));
  }
}

template <typename Tag>
HWY_INLINE auto SumOf(Tag d, hn::Vec<Tag> vector) {
  return hn::GetLane(hn::SumOfLanes(d, vector));
}

// Adds in float64, which is exact for integers while the sum is below 2^53.
template <typename Element, bool kSkipsNan>
struct WideSum {
  using Stored = Element;
  using Lane = double;
  using Total = Sums;
  static constexpr size_t kVectors = 4;

  template <typename Tag>
  struct Vector {
    HWY_INLINE void OpenColumns(Tag d, const Sums& totals, int64_t at) {
      sum = hn::LoadU(d, totals.sums + at);
      count = kSkipsNan ? hn::LoadU(d, totals.counts + at) : hn::Zero(d);
    }
    HWY_INLINE void OpenRow(Tag d, const Sums& /*totals*/, int64_t /*at*/, const std::byte* /*row*/,
                            int64_t /*columns*/) {
      sum = count = hn::Zero(d);
    }
    HWY_INLINE void Add(Tag d, const Sums& /*totals*/, const std::byte* from) {
      auto values = LoadAsDoubles<Stored>(d, from);
      if constexpr (kSkipsNan) {
        const auto is_number = hn::Eq(values, values);
        values = hn::IfThenElseZero(is_number, values);
        count = hn::Add(count, hn::IfThenElseZero(is_number, hn::Set(d, 1)));
      }
      sum = hn::Add(sum, values);
    }
    HWY_INLINE void Include(const Vector& other) {
      sum = hn::Add(sum, other.sum);
      count = hn::Add(count, other.count);
    }
    HWY_INLINE void CloseColumns(Tag d, const Sums& totals, int64_t at) const {
      hn::StoreU(sum, d, totals.sums + at);
      if constexpr (kSkipsNan) hn::StoreU(count, d, totals.counts + at);
    }
    HWY_INLINE void CloseRow(Tag d, const Sums& totals, int64_t at) const {
      totals.sums[at] += SumOf(d, sum);
      if constexpr (kSkipsNan) totals.counts[at] += SumOf(d, count);
    }

    hn::Vec<Tag> sum;
    hn::Vec<Tag> count;
  };
};

// Adds integers of 8 or 16 bits in 32, which kMaxRowElements of them cannot overflow.
template <typename Element>
struct NarrowSum {
  using Stored = Element;
  using Lane = int32_t;
  using Total = Sums;
  static constexpr size_t kVectors = 4;

  template <typename Tag>
  struct Vector {
    HWY_INLINE void OpenColumns(Tag d, const Sums& /*totals*/, int64_t /*at*/) {
      sum = hn::Zero(d);
    }
    HWY_INLINE void OpenRow(Tag d, const Sums& /*totals*/, int64_t /*at*/, const std::byte* /*row*/,
                            int64_t /*columns*/) {
      sum = hn::Zero(d);
    }
    HWY_INLINE void Add(Tag d, const Sums& /*totals*/, const std::byte* from) {
      sum = hn::Add(sum, hn::PromoteTo(d, LoadLanes<Stored>(d, from)));
    }
    HWY_INLINE void Include(const Vector& other) { sum = hn::Add(sum, other.sum); }
    HWY_INLINE void CloseColumns(Tag d, const Sums& totals, int64_t at) const {
      std::array<int32_t, hn::MaxLanes(Tag())> lanes;
      hn::StoreU(sum, d, lanes.data());
      const hn::CappedTag<double, hn::MaxLanes(Tag())> wide;
#pragma GCC unroll 2
      for (size_t i = 0; i < lanes.size(); i += hn::MaxLanes(wide)) {
        const auto more = LoadAsDoubles<int32_t>(wide, reinterpret_cast<std::byte*>(&lanes[i]));
        hn::StoreU(hn::Add(hn::LoadU(wide, totals.sums + at + i), more), wide,
                   totals.sums + at + i);
      }
    }
    HWY_INLINE void CloseRow(Tag d, const Sums& totals, int64_t at) const {
      totals.sums[at] += SumOf(d, sum);
    }

    hn::Vec<Tag> sum;
  };
};

template <typename Element, bool kSkipsNan>
struct ShiftedMoments {
  using Stored = Element;
  using Lane = double;
  using Total = Moments;
  static constexpr size_t kVectors = kSkipsNan ? 2 : 4;

  // The counts are kept only where NaN is skipped.
  template <typename Tag>
  struct Vector {
    HWY_INLINE void OpenColumns(Tag d, const Moments& totals, int64_t at) {
      shift = hn::LoadU(d, totals.shifts + at);
      sum = hn::LoadU(d, totals.sums + at);
      squares = hn::LoadU(d, totals.squares + at);
      count = kSkipsNan ? hn::LoadU(d, totals.counts + at) : hn::Zero(d);
      has_shifts = hn::AllFalse(d, hn::IsNaN(shift));
    }
    HWY_INLINE void OpenRow(Tag d, const Moments& totals, int64_t at, const std::byte* row,
                            int64_t columns) {
      for (int64_t i = 0; i < columns && std::isnan(totals.shifts[at]); ++i) {
        Stored value;
        std::memcpy(&value, row + i * sizeof(Stored), sizeof(Stored));
        totals.shifts[at] = value;
      }
      shift = hn::Set(d, totals.shifts[at]);
      sum = squares = count = hn::Zero(d);
      has_shifts = true;
    }
    HWY_INLINE void Add(Tag d, const Moments& /*totals*/, const std::byte* from) {
      const auto values = LoadAsDoubles<Stored>(d, from);
      if (!has_shifts) shift = hn::IfThenElse(hn::IsNaN(shift), values, shift);
      auto distances = hn::Sub(values, shift);
      if constexpr (kSkipsNan) {
        const auto is_number = hn::Eq(values, values);
        distances = hn::IfThenElseZero(is_number, distances);
        count = hn::Add(count, hn::IfThenElseZero(is_number, hn::Set(d, 1)));
      }
      sum = hn::Add(sum, distances);
      squares = hn::Add(squares, hn::Mul(distances, distances));
    }
    HWY_INLINE void Include(const Vector& other) {
      sum = hn::Add(sum, other.sum);
      squares = hn::Add(squares, other.squares);
      count = hn::Add(count, other.count);
    }
    HWY_INLINE void CloseColumns(Tag d, const Moments& totals, int64_t at) const {
      if (!has_shifts) hn::StoreU(shift, d, totals.shifts + at);
      hn::StoreU(sum, d, totals.sums + at);
      hn::StoreU(squares, d, totals.squares + at);
      if constexpr (kSkipsNan) hn::StoreU(count, d, totals.counts + at);
    }
    HWY_INLINE void CloseRow(Tag d, const Moments& totals, int64_t at) const {
      totals.sums[at] += SumOf(d, sum);
      totals.squares[at] += SumOf(d, squares);
      if constexpr (kSkipsNan) totals.counts[at] += SumOf(d, count);
    }

    hn::Vec<Tag> shift;
    hn::Vec<Tag> sum;
    hn::Vec<Tag> squares;
    hn::Vec<Tag> count;
    bool has_shifts;
  };
};

// Keeps the highest key. NaN is above every float, or below if it is skipped.
template <typename Element, bool kSkipsNan>
struct Highest {
  using Stored = Element;
  using Lane = Element;
  using Total = Extremes;
  static constexpr size_t kVectors = 4;
  static constexpr bool kHasBias = std::is_same_v<Element, int64_t>;

  template <typename Tag>
  struct Vector {
    static HWY_INLINE hn::Vec<Tag> Flip(Tag d, const Extremes& totals, hn::Vec<Tag> bits) {
      const hn::RebindToUnsigned<Tag> as_bits;
      const auto flips = static_cast<hn::TFromD<decltype(as_bits)>>(totals.flips);
      return hn::Xor(bits, hn::BitCast(d, hn::Set(as_bits, flips)));
    }
    static HWY_INLINE hn::Vec<Tag> KeysOf(Tag d, const Extremes& totals, hn::Vec<Tag> values) {
      if constexpr (kHasBias) values = hn::Add(values, hn::Set(d, totals.bias));
      return Flip(d, totals, values);
    }

    HWY_INLINE void OpenColumns(Tag d, const Extremes& totals, int64_t at) {
      keys = KeysOf(d, totals, LoadLanes<Stored>(d, totals.values + at * sizeof(Stored)));
    }
    HWY_INLINE void OpenRow(Tag d, const Extremes& totals, int64_t at, const std::byte* /*row*/,
                            int64_t /*columns*/) {
      keys = KeysOf(d, totals, hn::Set(d, reinterpret_cast<const Stored*>(totals.values)[at]));
    }
    HWY_INLINE void Add(Tag d, const Extremes& totals, const std::byte* from) {
      Include({KeysOf(d, totals, LoadLanes<Stored>(d, from))});
    }
    HWY_INLINE void Include(const Vector& other) {
      if constexpr (std::is_integral_v<Stored>) {
        keys = hn::Max(keys, other.keys);
      } else {
        const auto is_nan = hn::IsNaN(kSkipsNan ? keys : other.keys);
        keys = hn::IfThenElse(hn::Or(hn::Gt(other.keys, keys), is_nan), other.keys, keys);
      }
    }
    HWY_INLINE void CloseColumns(Tag d, const Extremes& totals, int64_t at) const {
      auto values = Flip(d, totals, keys);
      if constexpr (kHasBias) values = hn::Sub(values, hn::Set(d, totals.bias));
      hn::StoreU(values, d, reinterpret_cast<Stored*>(totals.values) + at);
    }
    HWY_INLINE void CloseRow(Tag d, const Extremes& totals, int64_t at) const {
      if constexpr (hn::MaxLanes(Tag()) == 1) {
        CloseColumns(d, totals, at);
      } else {
#if HWY_TARGET != HWY_SCALAR
        const hn::Half<Tag> half;
        Vector<hn::Half<Tag>> halved{hn::LowerHalf(half, keys)};
        halved.Include({hn::UpperHalf(half, keys)});
        halved.CloseRow(half, totals, at);
#endif
      }
    }

    hn::Vec<Tag> keys;
  };
};

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
