// Where a tensor's elements lie in a file, and what is said about them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/chunking.h"
#include "format/inflater.h"
#include "tensorslice/layout.h"

namespace tensorslice::format {

struct Labels {
  int64_t MemoryBytes() const;

  std::vector<std::string> dimension_names;    // There are none, or one for each axis.
  std::optional<std::string> attributes = "";  // JSON, or no value if that is too large.
  std::string attribute_types = {};            // As in a TensorInfo.
};

// What stands between a file's bytes and a tensor that is not simply laid out in them.
struct Packing {
  std::optional<ZipMember> member;  // If set, the tensor's offset counts within this, unpacked.
  PerAxis<int64_t> byte_strides;  // Unless empty, replaces the layout's strides. None is negative.
  bool negates_real = false;      // Both negations are only for floats and complex numbers.
  bool negates_imaginary = false;
  std::optional<std::string> bytes = {};  // If set, stands in for the file.
};

// A tensor whose ExtentBytes() are known to lie within its file, unless it is chunked.
struct StoredTensor {
  Layout layout;
  int64_t byte_offset = 0;  // Counts from the start of the file, and has any alignment.

  // Each may be null.
  std::shared_ptr<const Labels> labels;
  std::shared_ptr<const Packing> packing;
  std::shared_ptr<const Chunking> chunking;

  // Returns the bytes from the start of its first element to the end of its last.
  int64_t ExtentBytes() const;

  bool IsNegated() const {
    return packing != nullptr && (packing->negates_real || packing->negates_imaginary);
  }

  // Negates those parts of whole `elements`, as they are stored, that the packing says to.
  void FlipSigns(std::span<std::byte> elements) const;
};

}  // namespace tensorslice::format
