// The filters of numcodecs, undone with the arithmetic that NumPy uses there.
#include <algorithm>
#include <array>
#include <optional>

#include "steps.h"
#include "tensorslice/cast.h"
#include "tensorslice/internal/bytes.h"

namespace tensorslice::decode {
namespace {

// Converts `in` a block at a time, by way of the type `working`, in which `change` gets each value.
template <typename Working, typename Change>
void ConvertThrough(DataType working, const format::Codec& codec, std::span<const std::byte> in,
                    std::byte* out, Change change) {
  const size_t width = ByteWidth(codec.encoded.type);
  std::array<Working, 512> block;
  while (!in.empty()) {
    const std::span<Working> values =
        std::span(block).first(std::min(block.size(), in.size() / width));
    Cast(NumberTypeOf(codec.encoded.type), working, in.first(values.size() * width),
         std::as_writable_bytes(values).data());
    for (Working& value : values) value = change(value);
    Cast(working, NumberTypeOf(codec.decoded.type), std::as_bytes(values), out);
    in = in.subspan(values.size() * width);
    out += values.size() * ByteWidth(codec.decoded.type);
  }
}

// Returns the float that NumPy promotes two types to, or no value if they promote to an integer.
std::optional<DataType> CommonFloatOf(const TypeTraits& a, const TypeTraits& b) {
  const auto either = [&](auto holds) { return holds(a, b) || holds(b, a); };
  const auto needs_float = [](const TypeTraits& one, const TypeTraits& other) {
    return one.kind == TypeKind::kFloat ||
           (one.type == DataType::kUint64 && other.kind == TypeKind::kSigned);
  };
  const auto needs_double = [](const TypeTraits& one, const TypeTraits& /*other*/) {
    return one.type != DataType::kFloat32 && one.bytes >= 4;
  };
  if (!either(needs_float)) return std::nullopt;
  return either(needs_double) ? DataType::kFloat64 : DataType::kFloat32;
}

// NumPy sums in the type that both types promote to. Integers of any width and sign wrap alike.
void SumDeltas(const format::Codec& codec, std::span<const std::byte> in, std::byte* out) {
  const auto sum_in = [&]<typename Sum>(DataType type, Sum sum) {
    ConvertThrough<Sum>(type, codec, in, out, [&sum](Sum term) { return sum += term; });
  };
  if (IsTime(codec.encoded.type) || IsTime(codec.decoded.type)) {
    constexpr uint64_t kNotATime = uint64_t{1} << 63U;
    const auto add = [sum = uint64_t{0}](uint64_t term) mutable {
      return sum = sum == kNotATime || term == kNotATime ? kNotATime : sum + term;
    };
    return ConvertThrough<uint64_t>(DataType::kUint64, codec, in, out, add);
  }
  const std::optional<DataType> real =
      CommonFloatOf(TraitsOf(codec.encoded.type), TraitsOf(codec.decoded.type));
  if (!real) return sum_in(DataType::kUint64, uint64_t{0});
  // Only a sum that starts at -0 keeps a first -0.
  return real == DataType::kFloat32 ? sum_in(*real, -0.0F) : sum_in(*real, -0.0);
}

template <typename Real>
void Rescale(DataType real, const format::Codec& codec, std::span<const std::byte> in,
             std::byte* out) {
  const auto scale = static_cast<Real>(codec.scale);
  const auto offset = static_cast<Real>(codec.offset);
  ConvertThrough<Real>(real, codec, in, out, [=](Real value) { return value / scale + offset; });
}

}  // namespace

// A shuffle is a transposition of bytes. Bytes after the last whole element stay as they are.
absl::Status Unshuffle(int64_t width, std::span<const std::byte> in, std::span<std::byte> out,
                       const Backend& backend) {
  if (in.size() != out.size()) return WrongSize(std::ssize(in), std::ssize(out));
  const int64_t count = std::ssize(in) / width;
  CopyBytes(in.subspan(count * width), out.data() + count * width);
  if (count == 0) return absl::OkStatus();
  StridedCopy transposition;
  transposition.AppendAxis({count, 1});
  transposition.AppendAxis({width, count});
  return backend.Apply(Transfer::Of(transposition), in, out.first(count * width));
}

// The first byte counts the bits that pad the last.
absl::Status UnpackBits(std::span<const std::byte> in, std::span<std::byte> out) {
  const int64_t expected = (std::ssize(out) + 7) / 8 + 1;
  if (std::ssize(in) != expected) return WrongSize(std::ssize(in), expected);
  if (const int64_t bits = 8 * (expected - 1) - std::to_integer<int64_t>(in[0]);
      bits != std::ssize(out))
    return WrongSize(bits, std::ssize(out));
  for (size_t i = 0; i < out.size(); ++i) out[i] = in[1 + i / 8] >> (7 - i % 8) & std::byte{1};
  return absl::OkStatus();
}

absl::Status ConvertElements(const format::Codec& codec, std::span<std::byte> in,
                             std::span<std::byte> out) {
  const int64_t expected =
      std::ssize(out) / ByteWidth(codec.decoded.type) * ByteWidth(codec.encoded.type);
  if (std::ssize(in) != expected) return WrongSize(std::ssize(in), expected);
  codec.encoded.Swap(in);
  if (codec.kind == format::Codec::Kind::kCast) {
    Cast(NumberTypeOf(codec.encoded.type), NumberTypeOf(codec.decoded.type), in, out.data());
  } else if (codec.kind == format::Codec::Kind::kDelta) {
    SumDeltas(codec, in, out.data());
  } else if (codec.encoded.type == DataType::kFloat32) {
    Rescale<float>(DataType::kFloat32, codec, in, out.data());
  } else {
    Rescale<double>(DataType::kFloat64, codec, in, out.data());
  }
  codec.decoded.Swap(out);
  return absl::OkStatus();
}

}  // namespace tensorslice::decode
