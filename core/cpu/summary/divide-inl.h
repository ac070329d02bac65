// Turns sums into results.
#if defined(TENSORSLICE_CPU_SUMMARY_DIVIDE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_SUMMARY_DIVIDE_INL_H_
#undef TENSORSLICE_CPU_SUMMARY_DIVIDE_INL_H_
#else
#define TENSORSLICE_CPU_SUMMARY_DIVIDE_INL_H_
#endif

#include <hwy/highway.h>

#include <span>
#include <type_traits>

#include "summary/kernels.h"
#include "tensorslice/cast.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Does the results from `at` on, for as long as they fill a vector, and returns the first that is
// left. `kRounds` is for integers.
template <typename Result, bool kRounds, typename Tag>
HWY_INLINE int64_t DivideFrom(int64_t at, Tag d, Sums totals, double divisor, int64_t count,
                              Result* out) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  const hn::Rebind<Result, Tag> narrow;
  for (; count - at >= kLanes; at += kLanes) {
    auto values =
        hn::Div(hn::LoadU(d, totals.sums + at),
                totals.counts != nullptr ? hn::LoadU(d, totals.counts + at) : hn::Set(d, divisor));
    if constexpr (kRounds) values = hn::Round(values);
    if constexpr (std::is_same_v<Result, double>) {
      hn::StoreU(values, d, out + at);
    } else if constexpr (std::is_same_v<Result, float>) {
      hn::StoreU(hn::DemoteTo(narrow, values), narrow, out + at);
    } else {
      const auto whole = hn::DemoteTo(hn::Rebind<int32_t, Tag>(), values);
      hn::StoreU(hn::DemoteTo(narrow, whole), narrow, out + at);
    }
  }
  return at;
}

template <typename Result, bool kRounds = std::is_integral_v<Result>>
void DivideAs(const Sums& totals, double divisor, int64_t count, void* out) {
  auto* const results = static_cast<Result*>(out);
  const int64_t at =
      DivideFrom<Result, kRounds>(0, hn::ScalableTag<double>(), totals, divisor, count, results);
  DivideFrom<Result, kRounds>(at, hn::CappedTag<double, 1>(), totals, divisor, count, results);
}

inline void Divide(const Sums& totals, double divisor, int64_t count, DataType type,
                   std::byte* out) {
  using enum DataType;
  switch (type) {
    case kFloat64:
      return DivideAs<double>(totals, divisor, count, out);
    case kFloat32:
      return DivideAs<float>(totals, divisor, count, out);
    case kUint8:
      return DivideAs<uint8_t>(totals, divisor, count, out);
    case kUint16:
      return DivideAs<uint16_t>(totals, divisor, count, out);
    case kInt16:
      return DivideAs<int16_t>(totals, divisor, count, out);
    default:
      TraitsOf(type).kind == TypeKind::kFloat
          ? DivideAs<double>(totals, divisor, count, totals.sums)
          : DivideAs<double, true>(totals, divisor, count, totals.sums);
      Cast(kFloat64, type, std::as_bytes(std::span(totals.sums, count)), out);
  }
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
