// A cast widens a block of elements to one of four carriers, which loses nothing, and then narrows
// those. That takes a loop for each type and carrier rather than for each pair of types.
#include "tensorslice/cast.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "tensorslice/error.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/small_float.h"

namespace tensorslice {
namespace {

using enum DataType;

constexpr size_t kBlockElements = 256;
constexpr int kExtraFractionBits = 29;  // A double has this many more than a float.

float FloatOf(uint32_t bits) { return std::bit_cast<float>(bits); }
uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }

float Decode(const SmallFloat& format, uint32_t code, bool keeps_payload) {
  const uint32_t sign = (code & ~format.magnitude_mask) << format.sign_shift;
  if (!format.has_one_zero || code != format.nan_code) code &= format.magnitude_mask;
  const uint32_t shifted = code << format.dropped_bits;
  if (code >= format.overflow_code) {
    const bool is_infinite = format.has_infinity && code == format.overflow_code;
    return FloatOf(sign | SmallFloat::kFloatInfinity |
                   (is_infinite || keeps_payload ? shifted : SmallFloat::kFloatQuietBit));
  }
  if (code >> format.fraction_bits != 0 || format.rebias == 0)
    return FloatOf(sign | (shifted + format.rebias));
  return FloatOf(
      sign | BitsOf(FloatOf(format.subnormal_rounder + code) - FloatOf(format.subnormal_rounder)));
}

uint32_t Encode(const SmallFloat& format, float value, bool keeps_payload) {
  const uint32_t magnitude = BitsOf(value) & SmallFloat::kFloatMagnitude;
  const uint32_t sign = (BitsOf(value) ^ magnitude) >> format.sign_shift;
  if (magnitude > SmallFloat::kFloatInfinity) {
    const uint32_t payload = (magnitude - SmallFloat::kFloatInfinity) >> format.dropped_bits;
    return sign | (keeps_payload ? format.overflow_code | std::max(payload, 1U) : format.nan_code);
  }
  if (magnitude < format.smallest_normal && format.rebias != 0) {
    const uint32_t code =
        BitsOf(FloatOf(magnitude) + FloatOf(format.subnormal_rounder)) - format.subnormal_rounder;
    return code == 0 && format.has_one_zero ? 0 : sign | code;
  }
  const uint32_t below_half = (1U << (format.dropped_bits - 1)) - 1;
  const uint32_t is_odd = magnitude >> format.dropped_bits & 1U;
  return sign | std::min((magnitude - format.rebias + below_half + is_odd) >> format.dropped_bits,
                         format.overflow_code);
}

// float8_e8m0fnu is the exponent of a float32, with the last code for NaN.
constexpr int kPowerBias = 127;
constexpr int kPowerNan = 255;

float DecodePower(uint8_t code) {
  return code == kPowerNan ? std::numeric_limits<float>::quiet_NaN()
                           : std::ldexp(1.0F, code - kPowerBias);
}

// A tie goes up, since every significand is odd.
uint8_t EncodePower(float value) {
  if (!std::isfinite(value) || value <= 0) return kPowerNan;
  int exponent = 0;
  const bool goes_up = std::frexp(value, &exponent) >= 0.75F;
  return std::max(exponent + kPowerBias - (goes_up ? 0 : 1), 0);
}

// Rounding to a float first could make a tie of what is none. So these cut the value short, and set
// the last bit if anything was lost.
float RoundedToOdd(float value) { return value; }

float RoundedToOdd(uint64_t value) {
  const int dropped =
      std::max(static_cast<int>(std::bit_width(value)) - std::numeric_limits<float>::digits, 0);
  const uint64_t kept = value >> dropped;
  return static_cast<float>((kept | (kept << dropped != value ? 1U : 0U)) << dropped);
}

float RoundedToOdd(int64_t value) {
  return value < 0 ? -RoundedToOdd(-static_cast<uint64_t>(value))
                   : RoundedToOdd(static_cast<uint64_t>(value));
}

float RoundedToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  if (std::isnan(value)) {  // The conversion has set the quiet bit.
    const auto fraction =
        static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> kExtraFractionBits);
    return FloatOf((BitsOf(nearest) & (fraction | ~SmallFloat::kFloatQuietBit)) | 1U);
  }
  if (nearest == value) return nearest;
  return FloatOf((BitsOf(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0)) | 1U);
}

template <typename Integer, typename Carrier>
Integer ToInteger(Carrier value) {
  using Limits = std::numeric_limits<Integer>;
  if constexpr (std::is_floating_point_v<Carrier>) {
    if (std::isnan(value)) return 0;
    if (value <= static_cast<Carrier>(Limits::min())) return Limits::min();
    if (value >= static_cast<Carrier>(Limits::max())) return Limits::max();
  }
  return static_cast<Integer>(value);
}

// Unlike the processor's conversion, this leaves a signalling NaN as it is.
double WidenedByBits(float value) {
  const auto wide = std::bit_cast<uint64_t>(static_cast<double>(value));
  const bool is_signalling = std::isnan(value) && (BitsOf(value) & SmallFloat::kFloatQuietBit) == 0;
  return std::bit_cast<double>(
      is_signalling ? wide ^ uint64_t{SmallFloat::kFloatQuietBit} << kExtraFractionBits : wide);
}

template <typename From, typename Convert>
void ConvertEach(const std::byte* in, size_t count, std::byte* out, Convert convert) {
  for (size_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, in + i * sizeof(From), sizeof(From));
    const auto result = convert(value);
    std::memcpy(out + i * sizeof(result), &result, sizeof(result));
  }
}

template <typename Carrier>
void Narrow(DataType from, DataType to, const std::byte* in, size_t count, std::byte* out) {
  const auto each = [&](auto convert) { ConvertEach<Carrier>(in, count, out, convert); };
  const auto to_small_float = [&]<typename Code>(Code /*unused*/) {
    each([format = SmallFloat(to), keeps = KeepsNanPayload(from, to)](Carrier value) {
      return static_cast<Code>(Encode(format, RoundedToOdd(value), keeps));
    });
  };
  const auto to_integer = [&]<typename Integer>(Integer /*unused*/) {
    each([](Carrier value) { return ToInteger<Integer>(value); });
  };
  switch (to) {
    case kBool:
      return each([](Carrier value) { return value != 0; });
    case kInt8:
      return to_integer(int8_t{});
    case kInt16:
      return to_integer(int16_t{});
    case kInt32:
      return to_integer(int32_t{});
    case kInt64:
      return to_integer(int64_t{});
    case kUint8:
      return to_integer(uint8_t{});
    case kUint16:
      return to_integer(uint16_t{});
    case kUint32:
      return to_integer(uint32_t{});
    case kUint64:
      return to_integer(uint64_t{});
    case kFloat32:
      return each([](Carrier value) { return static_cast<float>(value); });
    case kFloat64:
      if constexpr (std::is_same_v<Carrier, float>) {
        if (from == kFloat16) return each(WidenedByBits);
      }
      return each([](Carrier value) { return static_cast<double>(value); });
    case kFloat8E8m0fnu:
      return each([](Carrier value) { return EncodePower(RoundedToOdd(value)); });
    default:
      return ByteWidth(to) == 1 ? to_small_float(uint8_t{}) : to_small_float(uint16_t{});
  }
}

// Casts at most a block between real types.
void CastBlock(DataType from, DataType to, const std::byte* in, size_t count, std::byte* out) {
  std::array<std::byte, kBlockElements * sizeof(int64_t)> carried;
  const auto widen = [&]<typename From>(From /*unused*/, auto convert) {
    ConvertEach<From>(in, count, carried.data(), convert);
    Narrow<decltype(convert(From{}))>(from, to, carried.data(), count, out);
  };
  const auto as_integer = [](int64_t value) { return value; };
  switch (from) {
    case kBool:
      return widen(uint8_t{}, [](uint8_t value) { return int64_t{value != 0}; });
    case kInt8:
      return widen(int8_t{}, as_integer);
    case kInt16:
      return widen(int16_t{}, as_integer);
    case kInt32:
      return widen(int32_t{}, as_integer);
    case kUint8:
      return widen(uint8_t{}, as_integer);
    case kUint16:
      return widen(uint16_t{}, as_integer);
    case kUint32:
      return widen(uint32_t{}, as_integer);
    case kInt64:
      return Narrow<int64_t>(from, to, in, count, out);
    case kUint64:
      return Narrow<uint64_t>(from, to, in, count, out);
    case kFloat32:
      return Narrow<float>(from, to, in, count, out);
    case kFloat64:
      return Narrow<double>(from, to, in, count, out);
    case kFloat8E8m0fnu:
      return widen(uint8_t{}, DecodePower);
    default: {
      const auto decode = [format = SmallFloat(from), keeps = KeepsNanPayload(from, to)](
                              uint32_t code) { return Decode(format, code, keeps); };
      return ByteWidth(from) == 1 ? widen(uint8_t{}, decode) : widen(uint16_t{}, decode);
    }
  }
}

bool IsComplex(DataType type) { return TraitsOf(type).kind == TypeKind::kComplex; }

}  // namespace

absl::Status CheckCast(DataType from, DataType to) {
  const auto is_number = [](DataType type) { return NumberTypeOf(type) == type; };
  if (IsText(from) || IsText(to))
    return Error(ErrorReason::kUnsupportedType, "cannot cast %s to %s: text takes no cast",
                 NameOf(from), NameOf(to));
  if (from != to && !(is_number(from) && is_number(to))) {
    const auto is_count_of = [](DataType count, DataType time) {
      return count == kInt64 && IsTime(time);
    };
    if (is_count_of(from, to) || is_count_of(to, from)) return absl::OkStatus();
    return Error(ErrorReason::kUnsupportedType, "cannot cast %s to %s: %s", NameOf(from),
                 NameOf(to),
                 IsTime(from) || IsTime(to)             ? "times cast only to and from int64"
                 : from == kFloat128 || to == kFloat128 ? "float128 is only copied"
                                                        : "4-bit floats come in pairs");
  }
  if (!IsComplex(from) || IsComplex(to)) return absl::OkStatus();
  return Error(ErrorReason::kUnsupportedType,
               "cannot cast %s to %s, which would drop the imaginary parts", NameOf(from),
               NameOf(to));
}

void Cast(DataType from, DataType to, std::span<const std::byte> in, std::byte* out) {
  from = NumberTypeOf(from);
  to = NumberTypeOf(to);
  if (from == to) {
    CopyBytes(in, out);
  } else if (IsComplex(from)) {
    Cast(PartOf(from), PartOf(to), in, out);
  } else if (const size_t count = in.size() / ByteWidth(from); IsComplex(to)) {
    // The real parts go to the start, and are then spread out from the last.
    const size_t part_bytes = ByteWidth(PartOf(to));
    Cast(from, PartOf(to), in, out);
    for (size_t i = count; i-- > 0;) {
      std::memmove(out + 2 * i * part_bytes, out + i * part_bytes, part_bytes);
      std::memset(out + (2 * i + 1) * part_bytes, 0, part_bytes);
    }
  } else {
    for (size_t done = 0; done < count; done += kBlockElements) {
      CastBlock(from, to, &in[done * ByteWidth(from)], std::min(kBlockElements, count - done),
                out + done * ByteWidth(to));
    }
  }
}

}  // namespace tensorslice
