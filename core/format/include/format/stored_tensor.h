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
#include "format/virtual_layout.h"
#include "tensorslice/layout.h"

namespace tensorslice::format {

struct Labels {
  int64_t MemoryBytes() const;

  std::vector<std::string> dimension_names;    // There are none, or one for each axis.
  std::optional<std::string> attributes = "";  // JSON, or no value if that is too large.
  std::string attribute_types = {};            // As in a TensorInfo.
  std::vector<std::string> fields = {};        // Only an array of structures has these paths.
  std::vector<std::string> netcdf_dimension_names = {};  // As in a TensorInfo.
  bool names_dimensions = false;  // Whether a Zarr array lists their names, even if it has none.
  bool has_restated_fractions = false;  // As in a TensorInfo.
};

// What stands between a file's bytes and a tensor that is not simply laid out in them.
struct Packing {
  std::optional<ZipMember> member;  // If set, the tensor's offset counts within this, unpacked.
  PerAxis<int64_t> byte_strides;  // Unless empty, replaces the layout's strides. None is negative.
  bool negates_real = false;      // Both negations are only for floats and complex numbers.
  bool negates_imaginary = false;
  std::shared_ptr<const std::string> bytes = {};  // If set, stands in for the file.
};

// A tensor whose ExtentBytes() are known to lie within its file, unless it is chunked.
struct StoredTensor {
  Layout layout;
  int64_t byte_offset = 0;  // Within the file, or each decoded chunk. It has any alignment.

  // Each may be null.
  std::shared_ptr<const Labels> labels;
  std::shared_ptr<const Packing> packing;
  std::shared_ptr<const Chunking> chunking;
  std::shared_ptr<const ElementType> structure;         // If set, only its fields are served.
  std::shared_ptr<const VirtualLayout> virtual_layout;  // If set, the elements are other tensors'.

  // Returns a row-major tensor. Its layout has a structure as a text of bytes.
  static absl::StatusOr<StoredTensor> Of(ElementType type, Shape shape);

  // Returns a strided view of one field of these structures, with the field's axes last.
  absl::StatusOr<StoredTensor> FieldOf(const Field& field) const;

  // Returns the labels of the group that the fields form.
  Labels LabelsOfStructure() const;

  // Returns how far apart neighbours are in the file, or in a decoded chunk.
  PerAxis<int64_t> ByteStrides() const;

  // Returns the shape of a chunk with all of the tensor's axes. `of_records` has the first ones.
  Shape WithFieldAxes(Shape of_records) const;

  // Returns the bytes from the start of its first element to the end of its last.
  int64_t ExtentBytes() const;

  bool IsNegated() const {
    return packing != nullptr && (packing->negates_real || packing->negates_imaginary);
  }

  // Negates those parts of whole `elements`, as they are stored, that the packing says to.
  void FlipSigns(std::span<std::byte> elements) const;
};

}  // namespace tensorslice::format
