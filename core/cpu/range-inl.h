// The kernel that fills a buffer with the elements of a range. It computes a vector of elements
// from a vector of positions, so it can start anywhere.
#if defined(TENSORSLICE_CPU_RANGE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_RANGE_INL_H_
#undef TENSORSLICE_CPU_RANGE_INL_H_
#else
#define TENSORSLICE_CPU_RANGE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels.h"
#include "prefetch.h"
#include "runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

using DoubleTag = hn::ScalableTag<double>;
using FloatTag = hn::Rebind<float, DoubleTag>;
using Doubles = hn::Vec<DoubleTag>;
using Floats = hn::Vec<FloatTag>;

HWY_INLINE Floats ToFloats(Doubles values) {
#if HWY_TARGET == HWY_SCALAR  // On this target DemoteTo saturates instead of overflowing.
  return hn::Set(FloatTag(), static_cast<float>(hn::GetLane(values)));
#else
  return hn::DemoteTo(FloatTag(), values);
#endif
}

// Rounds values that are held in doubles to a narrower float type, and encodes them in it.
// Highway's own conversions to 16 bits will not do, because they truncate on some targets.
class FloatFormat {
 public:
  explicit FloatFormat(DataType type)
      : fraction_bits_(ByteWidth(type) * 8 - 1 - TraitsOf(type).exponent_bits),
        bias_((1 << (TraitsOf(type).exponent_bits - 1)) - 1),
        smallest_normal_(std::ldexp(1.0, 1 - bias_)),
        overflow_(std::ldexp(1.0, bias_ + 1)),
        to_rounder_(std::ldexp(1.0, std::numeric_limits<double>::digits - 1 - fraction_bits_)),
        rebias_(std::ldexp(1.0F, bias_ - (std::numeric_limits<float>::max_exponent - 1))) {}

  // Rounds to the nearest value of the format, with ties to even. The processor does so itself when
  // we add a power of two whose last place as a double is the format's last place.
  HWY_INLINE Doubles Round(Doubles values) const {
    const DoubleTag d;
    const Doubles infinity = hn::Set(d, std::numeric_limits<double>::infinity());
    const Doubles binade = hn::Min(hn::Max(hn::And(values, infinity), hn::Set(d, smallest_normal_)),
                                   hn::Set(d, overflow_));
    const Doubles rounder = hn::Mul(binade, hn::Set(d, to_rounder_));
    const Doubles rounded = hn::Sub(hn::Add(hn::Abs(values), rounder), rounder);
    const auto fits = hn::Lt(rounded, hn::Set(d, overflow_));
    return hn::CopySignToAbs(hn::IfThenElse(fits, rounded, infinity), values);
  }

  // Returns the bits of `values`. The format must have 16 bits, and `values` be exact in it.
  HWY_INLINE auto Encode16(Doubles values) const {
    const hn::RebindToSigned<FloatTag> d;
    const Floats floats = ToFloats(values);
    const Floats rebiased = hn::Mul(hn::Abs(floats), hn::Set(FloatTag(), rebias_));
    const int dropped_bits = std::numeric_limits<float>::digits - 1 - fraction_bits_;
    const auto infinity = hn::Set(d, (2 * bias_ + 1) << fraction_bits_);
    const auto magnitude =
        hn::Min(hn::ShiftRightSame(hn::BitCast(d, rebiased), dropped_bits), infinity);
    const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(d, floats)), hn::Set(d, 0x8000));
    return hn::DemoteTo(hn::Rebind<uint16_t, FloatTag>(), hn::Or(sign, magnitude));
  }

 private:
  int fraction_bits_;
  int bias_;
  double smallest_normal_;
  double overflow_;
  double to_rounder_;
  float rebias_;
};

// Fills `out` with the vectors that successive calls of `next` return. Inlining it lets their
// state stay in registers.
template <typename Next>
HWY_INLINE void Generate(std::span<std::byte> out, bool streams, Next next) {
  if (streams && reinterpret_cast<uintptr_t>(out.data()) % kCacheLineBytes == 0) {
    for (; out.size() >= kCacheLineBytes; out = out.subspan(kCacheLineBytes)) {
#pragma GCC unroll 2
      for (size_t at = 0; at < kCacheLineBytes;) at += StreamBytes(next(), &out[at]);
    }
    FinishStreaming();
  }
  std::array<std::byte, kCacheLineBytes> partial_line;
  for (size_t done = 0; done < out.size(); done += kCacheLineBytes) {
    const bool whole = out.size() - done >= kCacheLineBytes;
    std::byte* line = whole ? &out[done] : partial_line.data();
    PrefetchOutput(line);
#pragma GCC unroll 2
    for (size_t at = 0; at < kCacheLineBytes;) at += StoreBytes(next(), line + at);
  }
  const std::span<std::byte> rest = out.last(out.size() % kCacheLineBytes);
  std::copy_n(partial_line.begin(), rest.size(), rest.begin());
}

template <typename Lane>
void FillIntegers(const IntegerTerms& terms, int64_t first, std::span<std::byte> out,
                  bool streams) {
  const hn::ScalableTag<Lane> d;
  HWY_ALIGN std::array<Lane, hn::MaxLanes(hn::ScalableTag<Lane>())> lanes;
  for (size_t i = 0; i < lanes.size(); ++i) {
    lanes[i] = static_cast<Lane>(terms.start + (first + i) * terms.delta);
  }
  const auto step = hn::Set(d, static_cast<Lane>(lanes.size() * terms.delta));
  auto values = hn::Sub(hn::Load(d, lanes.data()), step);
  Generate(out, streams, [&]() HWY_ATTR { return values = hn::Add(values, step); });
}

// Fills `out` from position `first` on. Positions are counted in doubles, where they are exact.
// `term` maps a vector of positions to lanes of the result, and `encode` maps values to such lanes,
// for the elements that `terms.first_two` overrides.
template <typename Term, typename Encode>
void GenerateFloats(const FloatTerms& terms, int64_t first, std::span<std::byte> out, bool streams,
                    Term term, Encode encode) {
  const DoubleTag d;
  const Doubles step = hn::Set(d, static_cast<double>(hn::Lanes(d)));
  Doubles positions =
      hn::Add(hn::Iota(d, 0), hn::Sub(hn::Set(d, static_cast<double>(first)), step));
  Generate(out, streams, [&]() HWY_ATTR {
    positions = hn::Add(positions, step);
    return term(positions);
  });
  for (size_t at = 0; terms.first_two && first < 2 && at < out.size(); ++first) {
    const auto lane = hn::GetLane(encode(hn::Set(d, (*terms.first_two)[first])));
    std::memcpy(&out[at], &lane, sizeof(lane));
    at += sizeof(lane);
  }
}

inline void FillFloats(DataType type, const FloatTerms& terms, int64_t first,
                       std::span<std::byte> out, bool streams) {
  const auto fill = [&](auto term, auto encode)
                        HWY_ATTR { GenerateFloats(terms, first, out, streams, term, encode); };
  const Doubles start = hn::Set(DoubleTag(), terms.start);
  const Doubles delta = hn::Set(DoubleTag(), terms.delta);
  const auto in_doubles = [=](Doubles i) HWY_ATTR { return hn::Add(start, hn::Mul(i, delta)); };
  const auto to_floats = [](Doubles values) HWY_ATTR { return ToFloats(values); };

  if (type == DataType::kFloat64) {
    fill(in_doubles, [](Doubles values) HWY_ATTR { return values; });
  } else if (terms.arithmetic == DataType::kFloat64) {
    fill([=](Doubles i) HWY_ATTR { return ToFloats(in_doubles(i)); }, to_floats);
  } else if (type == DataType::kFloat32) {
    fill([start = ToFloats(start), delta = ToFloats(delta)](Doubles i)
             HWY_ATTR { return hn::Add(start, hn::Mul(ToFloats(i), delta)); },
         to_floats);
  } else {
    // A double has so many more digits that rounding its result equals computing in the format.
    const FloatFormat arithmetic(terms.arithmetic);
    const FloatFormat result(type);
    const auto encode = [=](Doubles values)
                            HWY_ATTR { return result.Encode16(result.Round(values)); };
    fill(
        [=](Doubles i) HWY_ATTR {
          const Doubles product = arithmetic.Round(hn::Mul(arithmetic.Round(i), delta));
          return encode(arithmetic.Round(hn::Add(start, product)));
        },
        encode);
  }
}

inline void Fill(const Progression& progression, int64_t first, std::span<std::byte> out,
                 bool streams) {
  if (const auto* terms = std::get_if<FloatTerms>(&progression.terms)) {
    FillFloats(progression.type, *terms, first, out, streams);
    return;
  }
  static constexpr std::array kByWidth = {FillIntegers<uint8_t>, FillIntegers<uint16_t>,
                                          FillIntegers<uint32_t>, FillIntegers<uint64_t>};
  kByWidth[std::countr_zero(static_cast<unsigned>(ByteWidth(progression.type)))](
      std::get<IntegerTerms>(progression.terms), first, out, streams);
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
