#include <png.h>

#include <array>
#include <csetjmp>
#include <utility>
#include <vector>

#include "encode/numbers.h"
#include "encoders.h"
#include "io/spool.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

constexpr int64_t kMaxChannels = 4;
constexpr int64_t kMaxSide = 1'000'000;  // Readers built on libpng refuse more.

int64_t ChannelsOf(const TensorSpec& spec) { return spec.rank() == 3 ? spec.shape()[2] : 1; }

// libpng reports an error by a long jump, so nothing with a destructor may lie in between.
class PngWriter {
 public:
  PngWriter() = default;
  PngWriter(const PngWriter&) = delete;
  PngWriter& operator=(const PngWriter&) = delete;
  ~PngWriter() { png_destroy_write_struct(&png_, &info_); }

  absl::Status Begin(const Shape& shape, int64_t channels, int bits) {
    static constexpr std::array kKinds = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA,
                                          PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGB_ALPHA};
    const auto write = [](png_structp png, png_bytep bytes, size_t size) {
      static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<char*>(bytes), size);
    };
    return Guarded([&] {
      png_set_write_fn(png_, &written_, write, [](png_structp) {});
      png_set_IHDR(png_, info_, shape[1], shape[0], bits, kKinds[channels - 1], PNG_INTERLACE_NONE,
                   PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
      png_write_info(png_, info_);
      png_set_swap(png_);
    });
  }

  absl::Status Add(std::span<const std::byte> row) {
    return Guarded([&] { png_write_row(png_, reinterpret_cast<png_const_bytep>(row.data())); });
  }

  absl::Status End() {
    return Guarded([&] { png_write_end(png_, nullptr); });
  }

  std::string TakeBytes() { return std::exchange(written_, ""); }

 private:
  absl::Status Guarded(absl::FunctionRef<void()> calls) {
    if (info_ == nullptr) return Error(ErrorReason::kOutOfResources, "libpng cannot start");
    if (setjmp(png_jmpbuf(png_)) != 0) return Error(ErrorReason::kIoError, "libpng has failed");
    calls();
    return absl::OkStatus();
  }

  std::string written_;
  png_structp png_ = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info_ = png_create_info_struct(png_);
};

// The range is known only at the end, so the elements wait in a temporary file. Two channels are
// drawn in magenta and green, each with a range of its own, since PNG takes a second for opacity.
class PngEncoder final : public Encoder {
 public:
  PngEncoder(TensorSpec spec, const EncodeOptions& options)
      : spec_(std::move(spec)),
        options_(options),
        shading_(options.shading),
        is_scaled_(shading_.is_asked_for() ||
                   (spec_.type() != DataType::kUint8 && spec_.type() != DataType::kUint16)),
        is_two_coloured_(ChannelsOf(spec_) == 2 && (is_scaled_ || !options.as_stored)),
        seen_(is_two_coloured_ ? 2 : 1, ShadeRange(spec_.type(), spec_.element_count())) {}

  absl::Status Append(std::span<const std::byte> elements, ByteSink& /*file*/) override {
    if (!spool_) {
      TS_ASSIGN_OR_RETURN(
          spool_, io::OpenSpoolFile(options_.temporary_directory, "the picture's temporary copy"));
    }
    if (!shading_.range) {
      for (const double value : ToDoubles(spec_.type(), elements))
        seen_[seen_count_++ % seen_.size()].Add(value);
    }
    return spool_->WriteAt(std::exchange(spooled_bytes_, spooled_bytes_ + std::ssize(elements)),
                           elements);
  }

  absl::StatusOr<bool> Finish(ByteSink& file) override {
    constexpr int64_t kBytesOfAPart = 256 << 10;
    if (drawn_bytes_ == 0) TS_RETURN_IF_ERROR(BeginDrawing());
    std::vector<std::byte> row(spec_.byte_count() / spec_.shape()[0]);
    const int64_t end = std::min(drawn_bytes_ + kBytesOfAPart, spec_.byte_count());
    for (; drawn_bytes_ < end; drawn_bytes_ += std::ssize(row)) {
      TS_RETURN_IF_ERROR(spool_->ReadAt(drawn_bytes_, row));
      const std::vector<std::byte> samples = is_scaled_ ? Shade(row) : row;
      TS_RETURN_IF_ERROR(writer_.Add(is_two_coloured_ ? WithFirstAsBlue(samples) : samples));
    }
    const bool is_last = drawn_bytes_ == spec_.byte_count();
    if (is_last) TS_RETURN_IF_ERROR(writer_.End());
    TS_RETURN_IF_ERROR(file.WriteText(writer_.TakeBytes()));
    return is_last;
  }

  // A row exists in several forms at once, and the sample is a vector that doubles.
  Demand demand() const override {
    const int64_t count = spec_.element_count();
    return {Work::kWrite,
            64 * (count / spec_.shape()[0]) + 24 * std::min(count, ShadeRange::kSampleSize),
            spec_.byte_count()};
  }

 private:
  absl::Status BeginDrawing() {
    for (ShadeRange& seen : seen_) {
      ranges_.push_back(shading_.range.value_or(
          spec_.type() == DataType::kBool ? std::pair(0.0, 1.0) : std::move(seen).Choose()));
    }
    if (options_.advise && !is_scaled_ && spec_.type() == DataType::kUint16 &&
        ranges_.front().second < UINT16_MAX / 4.0)
      options_.advise("the picture has the exact 16 bits, and looks dark; --range auto scales it");
    return writer_.Begin(spec_.shape(), is_mapped() || is_two_coloured_ ? 3 : ChannelsOf(spec_),
                         is_scaled_ ? 8 : 8 * ByteWidth(spec_.type()));
  }

  bool is_mapped() const { return shading_.colormap.value_or(Colormap::kGray) != Colormap::kGray; }

  std::vector<std::byte> Shade(std::span<const std::byte> row) const {
    std::vector<std::byte> shades;
    for (size_t i = 0; const double value : ToDoubles(spec_.type(), row)) {
      const auto [low, high] = ranges_[i++ % ranges_.size()];
      const auto color =
          ColorOf(shading_.colormap.value_or(Colormap::kGray), FractionOf(value, low, high));
      for (const uint8_t part : std::span(color).first(is_mapped() ? 3 : 1))
        shades.push_back(std::byte{part});
    }
    return shades;
  }

  std::vector<std::byte> WithFirstAsBlue(std::span<const std::byte> pairs) const {
    const int64_t width = std::ssize(pairs) / spec_.shape()[1] / 2;
    std::vector<std::byte> triples;
    for (auto pair = pairs.begin(); pair != pairs.end(); pair += 2 * width) {
      triples.insert(triples.end(), pair, pair + 2 * width);
      triples.insert(triples.end(), pair, pair + width);
    }
    return triples;
  }

  const TensorSpec spec_;
  const EncodeOptions options_;
  const Shading shading_;
  const bool is_scaled_;
  const bool is_two_coloured_;
  std::optional<io::File> spool_;
  int64_t spooled_bytes_ = 0;
  int64_t drawn_bytes_ = 0;
  PngWriter writer_;
  std::vector<ShadeRange> seen_;
  size_t seen_count_ = 0;
  std::vector<std::pair<double, double>> ranges_;  // One for each of seen_.
};

}  // namespace

EncoderOrError MakePngEncoder(const EncodeOptions& options, const TensorSpec& spec) {
  constexpr std::string_view kRule = "a picture has rows, columns and up to 4 channels";
  const Shape& shape = spec.shape();
  if (spec.element_count() == 0) return RefuseShape(options, spec, "a picture has a pixel", "");
  if (spec.rank() < 2)
    return RefuseShape(options, spec, kRule, spec.rank() == 0 ? "[None, None]" : "[None]");
  if (spec.rank() == 3 && shape[2] > kMaxChannels && (shape[0] == 3 || shape[0] == 4))
    return RefuseShape(options, spec, kRule, ".transpose(1, 2, 0)");
  if (spec.rank() > 3 || ChannelsOf(spec) > kMaxChannels)
    return RefuseShape(options, spec, kRule,
                       IndexOfLastAxes(spec, shape.back() <= kMaxChannels ? 3 : 2));
  if (std::max(shape[0], shape[1]) > kMaxSide) {
    return RefuseShape(options, spec, absl::StrFormat("a side has up to %d pixels", kMaxSide),
                       absl::StrFormat("[::%d, ::%d]", (shape[0] - 1) / kMaxSide + 1,
                                       (shape[1] - 1) / kMaxSide + 1));
  }
  if (ChannelsOf(spec) > 1 && options.shading.colormap)
    return RefuseShape(options, spec, "--colormap is for one channel", "[..., 0]");
  return std::make_unique<PngEncoder>(spec, options);
}

}  // namespace tensorslice
