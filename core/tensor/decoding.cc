#include "tensorslice/decoding.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "tensorslice/cast.h"

namespace tensorslice {
namespace {

template <typename Float>
void DecodeFloats(const Decoding& decoding, std::span<const std::byte> in,
                  std::span<Float> values) {
  const size_t width = ByteWidth(decoding.stored);
  const auto scale = static_cast<Float>(decoding.scale.value_or(1));
  const auto offset = static_cast<Float>(decoding.offset.value_or(-0.0));
  for (size_t i = 0; Float & value : values) {
    uint64_t bits = 0;
    std::memcpy(&bits, &in[width * i++], width);
    value = std::ranges::count(decoding.missing, bits) > 0 ? std::numeric_limits<Float>::quiet_NaN()
                                                           : value * scale + offset;
    if (const auto& recount = decoding.recount) {
      value =
          (value * static_cast<Float>(recount->multiplier) + static_cast<Float>(recount->shift)) /
          static_cast<Float>(recount->divisor);
    }
  }
}

void RecountIntegers(const Recount& recount, std::span<int64_t> counts) {
  for (int64_t& count : counts) {
    if (count == INT64_MIN || __builtin_mul_overflow(count, recount.multiplier, &count) ||
        __builtin_add_overflow(count, recount.shift, &count))
      count = INT64_MIN;
  }
}

// Casts a block at a time to `carrier`, which is a `Value`, has `work` change it, and casts that
// on.
template <typename Value, typename Work>
void DecodeAs(DataType carrier, const Decoding& decoding, std::span<const std::byte> in,
              std::byte* out, Work work) {
  std::array<Value, 256> block;
  const size_t width = ByteWidth(decoding.stored);
  while (!in.empty()) {
    const std::span<Value> values(block.data(), std::min(block.size(), in.size() / width));
    const std::span<const std::byte> stored = in.first(values.size() * width);
    Cast(decoding.stored, carrier, stored, reinterpret_cast<std::byte*>(values.data()));
    work(stored, values);
    Cast(carrier, decoding.result, std::as_bytes(values), out);
    in = in.subspan(stored.size());
    out += values.size() * ByteWidth(decoding.result);
  }
}

}  // namespace

void Decode(const Decoding& decoding, std::span<const std::byte> in, std::byte* out) {
  const auto decode_floats = [&](auto stored, auto values) {
    DecodeFloats(decoding, stored, values);
  };
  if (decoding.result == DataType::kFloat64)
    return DecodeAs<double>(DataType::kFloat64, decoding, in, out, decode_floats);
  if (TraitsOf(decoding.result).kind == TypeKind::kFloat)
    return DecodeAs<float>(DataType::kFloat32, decoding, in, out, decode_floats);
  DecodeAs<int64_t>(DataType::kInt64, decoding, in, out, [&](auto /*stored*/, auto counts) {
    if (decoding.recount) RecountIntegers(*decoding.recount, counts);
  });
}

}  // namespace tensorslice
