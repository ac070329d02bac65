#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "encode/encoder.h"

namespace tensorslice {

// Writes a matrix as lines of text, whose numbers read back exactly. A vector is one column.
EncoderOrError MakeCsvEncoder(const EncodeOptions& options, const TensorSpec& spec, char separator);

// Writes an object with the type, the shape, and the elements in nested lists.
EncoderOrError MakeJsonEncoder(const TensorSpec& spec);

// Writes rows, columns and up to four channels as a picture. uint8 and uint16 are kept as they are,
// unless the shading says otherwise, and all else is scaled to 8 bits.
EncoderOrError MakePngEncoder(const EncodeOptions& options, const TensorSpec& spec);

// The base of the formats that spell out one element after another.
class TextEncoder : public Encoder {
 public:
  absl::Status Append(std::span<const std::byte> elements, ByteSink& file) final;
  Demand demand() const final;

 protected:
  explicit TextEncoder(TensorSpec spec) : spec_(std::move(spec)) {}

  const TensorSpec& spec() const { return spec_; }

  virtual void Spell(std::span<const std::byte> element, std::string& text) = 0;

 private:
  const TensorSpec spec_;
  std::vector<std::byte> unwritten_;  // A text may come in parts.
};

// Returns a number that reads back exactly, or a date. A duration gives its count.
std::string PlainTextOf(DataType type, std::span<const std::byte> element);

// Returns the error for a shape that a format cannot hold. `step` is the text of a step that would
// make the shape fit, or empty.
absl::Status RefuseShape(const EncodeOptions& options, const TensorSpec& spec,
                         std::string_view rule, const std::string& step);

// Returns an index that keeps only the last `rank` axes of `spec`, which has more.
std::string IndexOfLastAxes(const TensorSpec& spec, int rank);

}  // namespace tensorslice
