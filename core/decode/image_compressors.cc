// The compressors that only TIFF has. libtiff offers its LZW and PackBits only on an open file.
#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>

// This needs FILE from above.
#include <jpeglib.h>
// This needs the version from above.
#include <jerror.h>

#include "steps.h"
#include "tensorslice/error.h"

namespace tensorslice::decode {
namespace {

// Takes codes from the front of LZW's data. The earliest writers put the lowest bit first.
template <bool kLowestBitFirst>
class CodeReader {
 public:
  explicit CodeReader(std::span<const std::byte> in) : in_(in) {}

  bool Has(unsigned bits) const { return position_ + bits <= 8 * in_.size(); }

  uint32_t Take(unsigned bits) {
    const size_t at = position_ / 8;
    uint32_t word = 0;
    if (in_.size() - at >= sizeof(word)) [[likely]] {
      std::memcpy(&word, &in_[at], sizeof(word));
    } else {
      std::memcpy(&word, &in_[at], in_.size() - at);
    }
    const unsigned skipped = std::exchange(position_, position_ + bits) % 8;
    return kLowestBitFirst ? word >> skipped & ((1U << bits) - 1)
                           : __builtin_bswap32(word) << skipped >> (32 - bits);
  }

 private:
  const std::span<const std::byte> in_;
  size_t position_ = 0;
};

// Each code after a clearing makes an entry: its own string, and the first byte of the next. That
// lies in the output already, so the table only has where each code's string starts.
template <bool kLowestBitFirst>
absl::StatusOr<int64_t> ExpandLzw(std::span<const std::byte> in, std::span<std::byte> out) {
  constexpr uint32_t kClear = 256;
  constexpr uint32_t kEnd = 257;
  constexpr uint32_t kMaxCodes = 4096;
  constexpr size_t kShort = 16;
  static constexpr auto kLiterals = [] {
    std::array<uint8_t, kClear + kShort> bytes{};
    for (uint32_t i = 0; i < kClear; ++i) bytes[i] = i;
    return bytes;
  }();
  std::array<uint32_t, kMaxCodes + 2> starts{};
  CodeReader<kLowestBitFirst> codes(in);
  uint32_t next = kEnd + 1;  // The entry that the next code starts.
  unsigned bits = 9;
  size_t made = 0;
  while (made < out.size() && codes.Has(bits)) {
    const uint32_t code = codes.Take(bits);
    if (code - kClear < 2) [[unlikely]] {
      if (code == kEnd) break;
      next = kEnd + 1;
      bits = 9;
      continue;
    }
    if (code >= next) [[unlikely]]
      return Error(ErrorReason::kDamagedFile, "LZW cannot decompress it: a code is unknown");
    starts[next] = made;
    const bool is_literal = code < kClear;
    // The starts of literals are all 0.
    const size_t length = starts[code + 1] - starts[code] + 1;
    const void* const from =
        is_literal ? static_cast<const void*>(&kLiterals[code]) : &out[starts[code]];
    if (length <= kShort && out.size() - made >= kShort && code + 1 != next) [[likely]] {
      std::array<std::byte, kShort> bytes;
      std::memcpy(bytes.data(), from, kShort);
      std::memcpy(&out[made], bytes.data(), kShort);
      made += length;
    } else {
      const size_t kept = std::min(length, out.size() - made);
      std::memcpy(&out[made], from, kept - 1);
      out[made + kept - 1] = static_cast<const std::byte*>(from)[kept - 1];  // It may be the first.
      made += kept;
    }
    next = std::min(next + 1, kMaxCodes + 1);
    if (next == (1U << bits) + (kLowestBitFirst ? 1 : 0) && bits < 12) ++bits;
  }
  return made;
}

// libjpeg reports an error by a long jump, so nothing with a destructor may lie in between. It
// takes corrupt data for a warning, and makes up pixels, so that is an error here.
class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = Fail;
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0) Fail(state);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  absl::StatusOr<int64_t> Run(const format::Codec& codec, std::span<const std::byte> in,
                              std::span<std::byte> out) {
    if (setjmp(on_error_) != 0) return Failure();
    jpeg_create_decompress(&state_);
    if (!codec.tables.empty())
      ReadHeader(std::as_bytes(std::span(codec.tables)), /*has_image=*/FALSE);
    ReadHeader(in, /*has_image=*/TRUE);
    const int64_t row_bytes = codec.rows.samples;
    if (state_.num_components != codec.rows.samples_of_a_pixel ||
        int64_t{state_.image_width} * state_.num_components != row_bytes ||
        state_.image_height > std::ssize(out) / row_bytes)
      return Error(ErrorReason::kDamagedFile, "its JPEG image has another size");
    if (state_.progressive_mode != FALSE)
      return Error(ErrorReason::kUnsupportedType, "it is progressive JPEG, which is not read");
    const bool converts =
        codec.is_luma_and_chroma || (state_.saw_JFIF_marker != FALSE && state_.num_components == 3);
    state_.jpeg_color_space = converts ? JCS_YCbCr : JCS_UNKNOWN;
    state_.out_color_space = converts ? JCS_RGB : JCS_UNKNOWN;
    jpeg_start_decompress(&state_);
    while (state_.output_scanline < state_.output_height) {
      auto* row = reinterpret_cast<JSAMPROW>(&out[state_.output_scanline * row_bytes]);
      jpeg_read_scanlines(&state_, &row, 1);
    }
    return state_.output_height * row_bytes;
  }

 private:
  static void Fail(j_common_ptr state) {
    auto& self = *static_cast<JpegDecoder*>(state->client_data);
    state->err->format_message(state, self.message_.data());
    std::longjmp(self.on_error_, 1);
  }

  absl::Status Failure() const {
    if (errors_.msg_code == JERR_SOF_UNSUPPORTED)
      return Error(ErrorReason::kUnsupportedType,
                   "it is lossless or hierarchical JPEG, which is not read");
    return Error(ErrorReason::kDamagedFile, "JPEG cannot decompress it: %s", message_.data());
  }

  void ReadHeader(std::span<const std::byte> bytes, boolean has_image) {
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&state_, has_image);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

}  // namespace

absl::StatusOr<int64_t> UndoLzw(std::span<const std::byte> in, std::span<std::byte> out) {
  const bool is_old =
      in.size() >= 2 && in[0] == std::byte{0} && std::to_integer<unsigned>(in[1]) % 2 == 1;
  return is_old ? ExpandLzw<true>(in, out) : ExpandLzw<false>(in, out);
}

// A byte n from 0 to 127 comes before n + 1 bytes, and one from -127 to -1 before a byte that
// stands for 1 - n.
int64_t UndoRunLengths(std::span<const std::byte> in, std::span<std::byte> out) {
  size_t made = 0;
  while (in.size() >= 2 && made < out.size()) {
    const int count = (std::to_integer<int>(in.front()) + 128) % 256 - 128;
    in = in.subspan(1);
    if (count == INT8_MIN) continue;
    const size_t taken = count < 0 ? 1 : std::min<size_t>(count + 1, in.size());
    const size_t length = std::min<size_t>(count < 0 ? 1 - count : taken, out.size() - made);
    count < 0 ? std::fill_n(&out[made], length, in.front())
              : std::copy_n(in.data(), length, &out[made]);
    in = in.subspan(taken);
    made += length;
  }
  return static_cast<int64_t>(made);
}

absl::StatusOr<int64_t> UndoJpeg(const format::Codec& codec, std::span<const std::byte> in,
                                 std::span<std::byte> out) {
  return JpegDecoder().Run(codec, in, out);
}

}  // namespace tensorslice::decode
