// Decodes a vector at a time, from the types whose values the result holds exactly. The values are
// those of tensorslice/decoding.h, which does all other decodings.
#if defined(TENSORSLICE_CPU_DECODE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_DECODE_INL_H_
#undef TENSORSLICE_CPU_DECODE_INL_H_
#else
#define TENSORSLICE_CPU_DECODE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels.h"
#include "prefetch.h"
#include "runs-inl.h"
#include "tensorslice/decoding.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR

template <typename Stored, typename Tag>
HWY_INLINE hn::Vec<Tag> LoadStored(Tag d, const std::byte* from) {
  using Float = hn::TFromD<Tag>;
  const hn::Rebind<Stored, Tag> narrow;
  const auto stored =
      hn::BitCast(narrow, hn::LoadU(hn::Repartition<uint8_t, decltype(narrow)>(), AsLanes(from)));
  if constexpr (std::is_same_v<Stored, Float>) {
    return stored;
  } else if constexpr (sizeof(Stored) == sizeof(float)) {
    return hn::PromoteTo(d, stored);
  } else if constexpr (std::is_same_v<Float, float>) {
    return hn::ConvertTo(d, hn::PromoteTo(hn::Rebind<int32_t, Tag>(), stored));
  } else {
    return hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<int32_t, Tag>(), stored));
  }
}

// Returns NaN, which equals nothing, if there is no such mark.
template <typename Stored, typename Float>
Float MissingValue(const Decoding& decoding, size_t i) {
  if (i >= decoding.missing.size()) return std::numeric_limits<Float>::quiet_NaN();
  Stored value;
  std::memcpy(&value, &decoding.missing[i], sizeof(value));
  return static_cast<Float>(value);
}

// Returns false, and does nothing, if a row is shorter than a vector.
template <typename Stored, typename Float>
bool DecodeVectors(const Decoding& decoding, const Rows& batch) {
  const hn::ScalableTag<Float> d;
  if (std::cmp_less(batch.columns.count, hn::Lanes(d))) return false;
  const Rows rows = batch;
  const auto scale = hn::Set(d, static_cast<Float>(decoding.scale.value_or(1)));
  const auto offset = hn::Set(d, static_cast<Float>(decoding.offset.value_or(-0.0)));
  const auto first_mark = hn::Set(d, MissingValue<Stored, Float>(decoding, 0));
  const auto second_mark = hn::Set(d, MissingValue<Stored, Float>(decoding, 1));
  const auto nan = hn::Set(d, std::numeric_limits<Float>::quiet_NaN());
  const Lookahead lookahead(rows.columns.count, sizeof(Stored), 1);
  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row);
    WriteVectors(rows.To(row), rows.columns.count * sizeof(Float), sizeof(Float), rows.streams,
                 [&](size_t out_offset) HWY_ATTR {
                   const size_t at = out_offset / sizeof(Float);
                   Prefetch(from + at * sizeof(Stored), distances.At(static_cast<int64_t>(at)));
                   const auto values = LoadStored<Stored>(d, from + at * sizeof(Stored));
                   const auto is_missing =
                       hn::Or(hn::Eq(values, first_mark), hn::Eq(values, second_mark));
                   return hn::IfThenElse(is_missing, nan, hn::Add(hn::Mul(values, scale), offset));
                 });
  }
  return true;
}

// Returns false, and does nothing, if no kernel suits.
template <typename Float>
bool DecodeVectorsTo(const Decoding& decoding, const Rows& rows) {
  using enum DataType;
  if constexpr (std::is_same_v<Float, double>) {
    if (decoding.stored == kInt32) return DecodeVectors<int32_t, Float>(decoding, rows);
    if (decoding.stored == kFloat64) return DecodeVectors<double, Float>(decoding, rows);
  }
  switch (decoding.stored) {
    case kInt8:
      return DecodeVectors<int8_t, Float>(decoding, rows);
    case kUint8:
      return DecodeVectors<uint8_t, Float>(decoding, rows);
    case kInt16:
      return DecodeVectors<int16_t, Float>(decoding, rows);
    case kUint16:
      return DecodeVectors<uint16_t, Float>(decoding, rows);
    case kFloat32:
      return DecodeVectors<float, Float>(decoding, rows);
    default:
      return false;
  }
}

#endif

inline void DecodeRuns(const Decoding& decoding, const Rows& rows) {
#if HWY_TARGET != HWY_SCALAR
  if (decoding.missing.size() <= 2 && !decoding.recount) {
    if (decoding.result == DataType::kFloat32 && DecodeVectorsTo<float>(decoding, rows)) return;
#if HWY_HAVE_FLOAT64
    if (decoding.result == DataType::kFloat64 && DecodeVectorsTo<double>(decoding, rows)) return;
#endif
  }
#endif
  for (int64_t row = 0; row < rows.count; ++row) {
    Prefetch(rows.From(row + 1), 0);
    Decode(decoding, {rows.From(row), static_cast<size_t>(rows.RowBytes())}, rows.To(row));
  }
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
