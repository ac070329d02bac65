// The filters of numcodecs, undone with the arithmetic that NumPy uses there.
#include <algorithm>
#include <array>
#include <cstring>

#include "steps.h"
#include "tensorslice/cast.h"
#include "tensorslice/internal/bytes.h"

namespace tensorslice::decode {
namespace {

// Turns elements from their stored byte order to little-endian, or back.
void Swap(format::StoredType stored, std::span<std::byte> elements) {
  const size_t width = ByteWidth(stored.type);
  if (stored.byte_order == std::endian::little) return;
  for (size_t at = 0; at < elements.size(); at += width)
    std::ranges::reverse(elements.subspan(at, width));
}

template <typename T>
void Accumulate(std::span<std::byte> elements) {
  T sum{};
  for (size_t at = 0; at < elements.size(); at += sizeof(T)) {
    T term;
    std::memcpy(&term, &elements[at], sizeof(T));
    sum = at == 0 ? term : static_cast<T>(sum + term);  // A first -0 stays.
    std::memcpy(&elements[at], &sum, sizeof(T));
  }
}

// Integers of either sign wrap alike.
void Accumulate(DataType type, std::span<std::byte> elements) {
  if (type == DataType::kFloat32) return Accumulate<float>(elements);
  if (type == DataType::kFloat64) return Accumulate<double>(elements);
  switch (ByteWidth(type)) {
    case 1:
      return Accumulate<uint8_t>(elements);
    case 2:
      return Accumulate<uint16_t>(elements);
    case 4:
      return Accumulate<uint32_t>(elements);
    default:
      return Accumulate<uint64_t>(elements);
  }
}

template <typename Real>
void Rescale(const format::Codec& codec, DataType real, std::span<const std::byte> in,
             std::byte* out) {
  const size_t width = ByteWidth(codec.encoded.type);
  std::array<Real, 512> block;
  while (!in.empty()) {
    const std::span<Real> values =
        std::span(block).first(std::min(block.size(), in.size() / width));
    Cast(codec.encoded.type, real, in.first(values.size() * width),
         std::as_writable_bytes(values).data());
    for (Real& value : values)
      value = value / static_cast<Real>(codec.scale) + static_cast<Real>(codec.offset);
    Cast(real, codec.decoded.type, std::as_bytes(values), out);
    in = in.subspan(values.size() * width);
    out += values.size() * ByteWidth(codec.decoded.type);
  }
}

}  // namespace

// A shuffle is a transposition of bytes. Those after the last whole element stay as they are.
absl::Status Unshuffle(int64_t width, std::span<const std::byte> in, std::span<std::byte> out,
                       const Backend& backend) {
  if (in.size() != out.size()) return WrongSize(std::ssize(in), std::ssize(out));
  const int64_t count = std::ssize(in) / width;
  CopyBytes(in.subspan(count * width), out.data() + count * width);
  if (count == 0) return absl::OkStatus();
  StridedCopy transposition;
  transposition.AppendAxis({count, 1});
  transposition.AppendAxis({width, count});
  return backend.Copy(transposition, in, out.first(count * width));
}

// The first byte counts the bits that pad the last.
absl::Status UnpackBits(std::span<const std::byte> in, std::span<std::byte> out) {
  const int64_t expected = (std::ssize(out) + 7) / 8 + 1;
  if (std::ssize(in) != expected) return WrongSize(std::ssize(in), expected);
  for (size_t i = 0; i < out.size(); ++i) out[i] = in[1 + i / 8] >> (7 - i % 8) & std::byte{1};
  return absl::OkStatus();
}

absl::Status ConvertElements(const format::Codec& codec, std::span<std::byte> in,
                             std::span<std::byte> out) {
  const int64_t expected =
      std::ssize(out) / ByteWidth(codec.decoded.type) * ByteWidth(codec.encoded.type);
  if (std::ssize(in) != expected) return WrongSize(std::ssize(in), expected);
  Swap(codec.encoded, in);
  if (codec.kind != format::Codec::Kind::kScaleAndOffset) {
    Cast(codec.encoded.type, codec.decoded.type, in, out.data());
  } else if (codec.encoded.type == DataType::kFloat32) {
    Rescale<float>(codec, DataType::kFloat32, in, out.data());
  } else {
    Rescale<double>(codec, DataType::kFloat64, in, out.data());
  }
  if (codec.kind == format::Codec::Kind::kDelta) Accumulate(codec.decoded.type, out);
  Swap(codec.decoded, out);
  return absl::OkStatus();
}

}  // namespace tensorslice::decode
