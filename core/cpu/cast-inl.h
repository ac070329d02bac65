// Casts, a vector at a time, among the types whose values a float32 holds exactly, and from
// integers to wider ones. The bits are those of tensorslice/cast.h, which does all other casts.
#if defined(TENSORSLICE_CPU_CAST_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_CAST_INL_H_
#undef TENSORSLICE_CPU_CAST_INL_H_
#else
#define TENSORSLICE_CPU_CAST_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "kernels.h"
#include "prefetch.h"
#include "runs-inl.h"
#include "tensorslice/cast.h"
#include "tensorslice/internal/small_float.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR

// The bits of float32 values. Signed lanes compare faster, and no magnitude is negative.
using BitsTag = hn::ScalableTag<int32_t>;
using Bits = hn::Vec<BitsTag>;

HWY_INLINE Bits Splat(uint32_t bits) { return hn::Set(BitsTag(), static_cast<int32_t>(bits)); }
HWY_INLINE auto AsFloats(Bits bits) { return hn::BitCast(hn::RebindToFloat<BitsTag>(), bits); }

// Fills lanes of 32 bits.
template <typename Lane, typename Tag = BitsTag>
HWY_INLINE hn::Vec<Tag> LoadWidened(const std::byte* from, Tag tag = {}) {
  const hn::Rebind<Lane, Tag> d;
  const auto lanes =
      hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, decltype(d)>(), AsLanes(from)));
  if constexpr (sizeof(Lane) == sizeof(float)) {
    return lanes;
  } else {
    return hn::PromoteTo(tag, lanes);
  }
}

template <DataType kType>
HWY_INLINE Bits LoadAsFloat(const std::byte* from) {
  using Unsigned = hwy::UnsignedFromSize<ByteWidth(kType)>;
  constexpr TypeKind kKind = TraitsOf(kType).kind;
  if constexpr (kType == DataType::kFloat32) {
    return LoadWidened<int32_t>(from);
  } else if constexpr (kKind != TypeKind::kFloat) {
    using Lane =
        std::conditional_t<kKind == TypeKind::kSigned, std::make_signed_t<Unsigned>, Unsigned>;
    return hn::BitCast(BitsTag(),
                       hn::ConvertTo(hn::RebindToFloat<BitsTag>(), LoadWidened<Lane>(from)));
  } else {
    constexpr SmallFloat kFormat(kType);
    const Bits signed_code = hn::ShiftLeft<kFormat.sign_shift>(LoadWidened<Unsigned>(from));
    if constexpr (kFormat.rebias == 0) return signed_code;
    const Bits code = hn::ShiftRight<kFormat.sign_shift>(
        hn::And(signed_code, Splat(SmallFloat::kFloatMagnitude)));
    const Bits shifted = hn::ShiftLeft<kFormat.dropped_bits>(code);
    const Bits rounder = Splat(kFormat.subnormal_rounder);
    const Bits subnormal =
        hn::BitCast(BitsTag(), hn::Sub(AsFloats(hn::Add(rounder, code)), AsFloats(rounder)));
    Bits bits = hn::IfThenElse(hn::Lt(code, Splat(1U << kFormat.fraction_bits)), subnormal,
                               hn::Add(shifted, Splat(kFormat.rebias)));
    bits = hn::IfThenElse(hn::Lt(code, Splat(kFormat.overflow_code)), bits,
                          hn::Or(shifted, Splat(SmallFloat::kFloatInfinity)));
    return hn::Or(bits, hn::And(signed_code, Splat(~SmallFloat::kFloatMagnitude)));
  }
}

template <DataType kFrom, DataType kTo>
  requires(IsInteger(kTo))
HWY_INLINE auto CastVector(const std::byte* from) {
  using Unsigned = hwy::UnsignedFromSize<ByteWidth(kFrom)>;
  constexpr bool kIsSigned = TraitsOf(kFrom).kind == TypeKind::kSigned;
  using Lane = std::conditional_t<kIsSigned, std::make_signed_t<Unsigned>, Unsigned>;
  if constexpr (ByteWidth(kTo) == sizeof(int32_t)) {
    return LoadWidened<Lane>(from);
  } else {
    using Half = std::conditional_t<kIsSigned, int32_t, uint32_t>;
    const hn::ScalableTag<hwy::MakeWide<Half>> wide;
    return hn::PromoteTo(wide, LoadWidened<Lane>(from, hn::Rebind<Half, decltype(wide)>()));
  }
}

template <DataType kFrom, DataType kTo>
  requires(!IsInteger(kTo))
HWY_INLINE auto CastVector(const std::byte* from) {
  constexpr bool kMayBeNan = TraitsOf(kFrom).kind == TypeKind::kFloat;
  const Bits bits = LoadAsFloat<kFrom>(from);
  const Bits magnitude = hn::And(bits, Splat(SmallFloat::kFloatMagnitude));
  const Bits sign = hn::Xor(bits, magnitude);
  const auto is_nan = hn::Gt(magnitude, Splat(SmallFloat::kFloatInfinity));
  if constexpr (kTo == DataType::kFloat32) {
    const Bits quiet_nan =
        hn::Or(sign, Splat(SmallFloat::kFloatInfinity | SmallFloat::kFloatQuietBit));
    return kMayBeNan && !KeepsNanPayload(kFrom, kTo) ? hn::IfThenElse(is_nan, quiet_nan, bits)
                                                     : bits;
  } else {
    constexpr SmallFloat kFormat(kTo);
    const Bits is_odd = hn::And(hn::ShiftRight<kFormat.dropped_bits>(magnitude), Splat(1));
    const Bits below_half = Splat((1U << (kFormat.dropped_bits - 1)) - 1 - kFormat.rebias);
    Bits code =
        hn::ShiftRight<kFormat.dropped_bits>(hn::Add(hn::Add(magnitude, below_half), is_odd));
    if constexpr (kFormat.rebias != 0) {
      const Bits rounder = Splat(kFormat.subnormal_rounder);
      const Bits subnormal =
          hn::Sub(hn::BitCast(BitsTag(), hn::Add(AsFloats(magnitude), AsFloats(rounder))), rounder);
      code = hn::IfThenElse(hn::Lt(magnitude, Splat(kFormat.smallest_normal)), subnormal,
                            hn::Min(code, Splat(kFormat.overflow_code)));
    }
    if constexpr (kMayBeNan) {
      const Bits payload = hn::ShiftRight<kFormat.dropped_bits>(
          hn::Sub(magnitude, Splat(SmallFloat::kFloatInfinity)));
      const Bits with_payload = hn::Or(hn::Max(payload, Splat(1)), Splat(kFormat.overflow_code));
      code = hn::IfThenElse(
          is_nan, KeepsNanPayload(kFrom, kTo) ? with_payload : Splat(kFormat.nan_code), code);
    }
    code = hn::Or(
        code, hn::And(hn::ShiftRight<kFormat.sign_shift>(sign), Splat(kFormat.magnitude_mask + 1)));
    return hn::DemoteTo(hn::Rebind<hwy::UnsignedFromSize<ByteWidth(kTo)>, BitsTag>(), code);
  }
}

// A row has at least a vector of elements.
template <DataType kFrom, DataType kTo>
void CastVectors(const Rows& batch) {
  const Rows rows = batch;
  const Lookahead lookahead(rows.columns.count, ByteWidth(kFrom), 1);
  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row);
    WriteVectors(rows.To(row), rows.columns.count * ByteWidth(kTo), ByteWidth(kTo), rows.streams,
                 [&](size_t offset) HWY_ATTR {
                   const auto at = static_cast<int64_t>(offset / ByteWidth(kTo));
                   Prefetch(from + at * ByteWidth(kFrom), distances.At(at));
                   return CastVector<kFrom, kTo>(from + at * ByteWidth(kFrom));
                 });
  }
}

using CastKernel = void (*)(const Rows&);

template <DataType kFrom>
CastKernel VectorCastFrom(DataType to) {
  using enum DataType;
  switch (to) {
    case kFloat32:
      return CastVectors<kFrom, kFloat32>;
    case kFloat16:
      return CastVectors<kFrom, kFloat16>;
    case kBfloat16:
      return CastVectors<kFrom, kBfloat16>;
    case kFloat8E4m3fn:
      return CastVectors<kFrom, kFloat8E4m3fn>;
    case kFloat8E5m2:
      return CastVectors<kFrom, kFloat8E5m2>;
    default:
      return nullptr;
  }
}

template <DataType kFrom>
CastKernel WideningFrom(DataType to) {
  if (ByteWidth(to) == sizeof(int64_t)) return CastVectors<kFrom, DataType::kInt64>;
  if constexpr (ByteWidth(kFrom) < ByteWidth(DataType::kInt32)) {
    if (ByteWidth(to) == sizeof(int32_t)) return CastVectors<kFrom, DataType::kInt32>;
  }
  return nullptr;
}

// `to` is an integer type. The bits are the same whether or not it has a sign.
inline CastKernel Widening(DataType from, DataType to) {
  using enum DataType;
  switch (from) {
    case kUint8:
      return WideningFrom<kUint8>(to);
    case kUint16:
      return WideningFrom<kUint16>(to);
    case kUint32:
      return WideningFrom<kUint32>(to);
    case kInt8:
      return WideningFrom<kInt8>(to);
    case kInt16:
      return WideningFrom<kInt16>(to);
    case kInt32:
      return WideningFrom<kInt32>(to);
    default:
      return nullptr;
  }
}

// Returns null if there is no kernel for that pair.
inline CastKernel VectorCast(DataType from, DataType to) {
  using enum DataType;
  if (IsInteger(to)) return Widening(from, to);
  switch (from) {
    case kUint8:
      return VectorCastFrom<kUint8>(to);
    case kUint16:
      return VectorCastFrom<kUint16>(to);
    case kInt8:
      return VectorCastFrom<kInt8>(to);
    case kInt16:
      return VectorCastFrom<kInt16>(to);
    case kInt32:
      return to == kFloat32 ? CastVectors<kInt32, kFloat32> : nullptr;
    case kFloat32:
      return VectorCastFrom<kFloat32>(to);
    case kFloat16:
      return VectorCastFrom<kFloat16>(to);
    case kBfloat16:
      return VectorCastFrom<kBfloat16>(to);
    case kFloat8E4m3fn:
      return VectorCastFrom<kFloat8E4m3fn>(to);
    case kFloat8E5m2:
      return VectorCastFrom<kFloat8E5m2>(to);
    default:
      return nullptr;
  }
}

#endif

inline void CastRuns(DataType from, DataType to, const Rows& rows) {
#if HWY_TARGET != HWY_SCALAR
  const bool fills_a_vector = std::cmp_greater_equal(rows.columns.count, hn::Lanes(BitsTag()));
  if (const CastKernel kernel = VectorCast(from, to);
      kernel != nullptr && from != to && fills_a_vector)
    return kernel(rows);
#endif
  for (int64_t row = 0; row < rows.count; ++row) {
    Prefetch(rows.From(row + 1), 0);
    Cast(from, to, {rows.From(row), static_cast<size_t>(rows.RowBytes())}, rows.To(row));
  }
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
