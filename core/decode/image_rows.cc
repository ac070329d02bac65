// The steps that undo what TIFF does to the rows of an image.
#include <algorithm>
#include <cstring>

#include "steps.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::decode {
namespace {

// Each sample of `in` is its difference from the same sample of the pixel before. `out` may be
// `in`.
template <typename Sample>
void SumRows(const std::byte* in, int64_t rows, int64_t samples, int64_t lag, std::byte* out) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < lag; ++first) {
      Sample sum = 0;
#pragma GCC unroll 4
      for (int64_t at = row * samples + first; at < (row + 1) * samples; at += lag) {
        Sample delta;
        std::memcpy(&delta, in + at * sizeof(Sample), sizeof(Sample));
        sum += delta;
        std::memcpy(out + at * sizeof(Sample), &sum, sizeof(Sample));
      }
    }
  }
}

}  // namespace

absl::Status UndoRowDeltas(const format::Codec& codec, std::span<std::byte> in,
                           std::span<std::byte> out) {
  if (in.size() != out.size()) return WrongSize(std::ssize(in), std::ssize(out));
  const int64_t width = codec.decoded.bytes();
  const auto sum = width == 1   ? SumRows<uint8_t>
                   : width == 2 ? SumRows<uint16_t>
                   : width == 4 ? SumRows<uint32_t>
                                : SumRows<uint64_t>;
  codec.decoded.Swap(in);
  sum(in.data(), std::ssize(in) / width / codec.rows.samples, codec.rows.samples,
      codec.rows.samples_of_a_pixel, out.data());
  codec.decoded.Swap(out);
  return absl::OkStatus();
}

// A row has the highest byte of each sample, then the next, and so on, and then their differences.
absl::Status UndoRowByteDeltas(const format::Codec& codec, std::span<std::byte> in,
                               std::span<std::byte> out, const Backend& backend) {
  if (in.size() != out.size()) return WrongSize(std::ssize(in), std::ssize(out));
  const int64_t width = codec.decoded.bytes();
  const int64_t samples = codec.rows.samples;
  const int64_t rows = std::ssize(in) / width / samples;
  SumRows<uint8_t>(in.data(), rows, samples * width, codec.rows.samples_of_a_pixel, in.data());
  const bool is_reversed = codec.decoded.byte_order == std::endian::little;
  StridedCopy gather{.byte_offset = is_reversed ? (width - 1) * samples : 0};
  gather.AppendAxis({rows, samples * width});
  gather.AppendAxis({samples, 1});
  gather.AppendAxis({width, is_reversed ? -samples : samples});
  return backend.Apply(Transfer::Of(gather), in, out);
}

absl::Status UnpackRows(const format::Codec& codec, std::span<const std::byte> in,
                        std::span<std::byte> out) {
  const auto [samples, samples_of_a_pixel, bits] = codec.rows;
  const int64_t width = codec.decoded.bytes();
  const int64_t rows = std::ssize(out) / width / samples;
  if (const int64_t expected = rows * ((samples * bits + 7) / 8); std::ssize(in) != expected)
    return WrongSize(std::ssize(in), expected);
  const std::byte* from = in.data();
  std::byte* to = out.data();
  for (int64_t row = 0; row < rows; ++row) {
    uint64_t held = 0;
    for (int64_t i = 0, held_bits = 0; i < samples; ++i, to += width) {
      for (; held_bits < bits; held_bits += 8)
        held = held << 8U | std::to_integer<uint64_t>(*from++);
      held_bits -= bits;
      const uint64_t sample = held >> held_bits & ((uint64_t{1} << bits) - 1);
      std::memcpy(to, &sample, width);
    }
  }
  codec.decoded.Swap(out);
  return absl::OkStatus();
}

absl::Status PadChunk(const format::Codec& codec, std::span<const std::byte> in,
                      std::span<std::byte> out) {
  if (std::ssize(in) < codec.least_bytes) return WrongSize(std::ssize(in), codec.least_bytes);
  CopyBytes(in.first(codec.least_bytes), out.data());
  std::ranges::fill(out.subspan(codec.least_bytes), std::byte{0});
  return absl::OkStatus();
}

}  // namespace tensorslice::decode
