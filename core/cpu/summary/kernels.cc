// Highway compiles this file, and with it the -inl.h files, once for each instruction set.
#include "summary/kernels.h"

#include "targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "summary/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "summary/add-inl.h"
#include "summary/divide-inl.h"
#include "summary/folds-inl.h"
#include "summary/neighbours-inl.h"

namespace tensorslice::cpu::HWY_NAMESPACE {
namespace {

template <typename Fold>
constexpr Adder<typename Fold::Total> kAdder = {AddColumns<Fold>, AddRows<Fold>};

template <template <typename, bool> typename Fold>
auto FloatAdder(DataType type, bool skips_nan) {
  if (type == DataType::kFloat32)
    return skips_nan ? kAdder<Fold<float, true>> : kAdder<Fold<float, false>>;
  return skips_nan ? kAdder<Fold<double, true>> : kAdder<Fold<double, false>>;
}

Adder<Sums> SumAdder(DataType type, bool skips_nan) {
  using enum DataType;
  switch (type) {
    case kInt8:
      return kAdder<NarrowSum<int8_t>>;
    case kUint8:
      return kAdder<NarrowSum<uint8_t>>;
    case kInt16:
      return kAdder<NarrowSum<int16_t>>;
    case kUint16:
      return kAdder<NarrowSum<uint16_t>>;
    case kInt32:
      return kAdder<WideSum<int32_t, false>>;
    case kUint32:
      return kAdder<WideSum<uint32_t, false>>;
    default:
      return FloatAdder<WideSum>(type, skips_nan);
  }
}

Adder<Extremes> ExtremeAdder(DataType type, bool skips_nan) {
  if (!IsInteger(type)) return FloatAdder<Highest>(type, skips_nan);
  switch (ByteWidth(type)) {
    case 1:
      return kAdder<Highest<int8_t, false>>;
    case 2:
      return kAdder<Highest<int16_t, false>>;
    case 4:
      return kAdder<Highest<int32_t, false>>;
    default:
      return kAdder<Highest<int64_t, false>>;
  }
}

}  // namespace

const SummaryKernels* TargetSummaryKernels() {
  static const SummaryKernels kKernels = {.sums = SumAdder,
                                          .moments = FloatAdder<ShiftedMoments>,
                                          .extremes = ExtremeAdder,
                                          .add_neighbours = AddNeighbours,
                                          .divide = Divide};
  return &kKernels;
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace tensorslice::cpu {

HWY_EXPORT(TargetSummaryKernels);

const SummaryKernels& BestSummaryKernels() { return *HWY_DYNAMIC_DISPATCH(TargetSummaryKernels)(); }

}  // namespace tensorslice::cpu
#endif
