// Reads one object of a file: its type, its attributes and its storage.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/attribute_set.h"
#include "format/contents.h"
#include "library.h"
#include "types.h"

namespace tensorslice::hdf5 {

struct Dimension {
  std::string name;
  bool is_unlimited = false;
  hsize_t length = 0;  // The most that any variable has along an unlimited axis.
};

// Where a dataset's elements lie.
struct Storage {
  enum class Kind : uint8_t { kUnwritten, kVirtual, kCompact, kContiguous, kChunked, kConverted };

  Kind kind = Kind::kUnwritten;
  Type type;
  bool has_own_fill = false;
  haddr_t offset = 0;
  std::string bytes;  // All elements of a compact dataset, or else the fill value.
  std::vector<hsize_t> chunk_shape;
  std::vector<hsize_t> written_shape;
  std::vector<std::array<unsigned, 6>> filters;  // Each has its number, and then its settings.
  std::vector<format::VirtualLayout::Mapping> mappings;
};

// What is known of one name in a file.
struct Object {
  std::string_view name() const { return std::string_view(key).substr(key.rfind('/') + 1); }

  std::string key;
  hobj_ref_t address = 0;
  bool is_group = false;
  std::optional<Failure> failure;
  std::optional<format::Link> link;  // The server follows it.
  format::AttributeSet attributes;

  // The rest is only for a dataset.
  std::vector<hsize_t> shape;
  std::vector<bool> is_unlimited;  // Each axis has an entry.
  std::vector<hobj_ref_t> scales;
  bool has_references = false;
  std::string type_unknown_to_netcdf;
  std::vector<std::shared_ptr<Dimension>> dimensions;  // Set by AssignDimensions.
  std::vector<std::string> axis_names;  // Only outside netCDF: each axis's label or scale, if any.
  Storage storage;
};

// References and opaque data are null. The attributes that tie scales to datasets are left out.
format::AttributeSet ReadAttributes(hid_t object);

// Returns only the attribute that has this name, if there is one.
format::AttributeSet ReadOneAttribute(hid_t object, const char* name);

// Returns the address of the last dimension scale of each axis, or 0. The result is empty if
// the dataset lists no scales.
std::vector<hobj_ref_t> ReadScales(hid_t dataset, size_t rank);

// Sets the object's `shape` and `is_unlimited`.
void ReadExtent(hid_t space, Object& object);

// Fills in `object`. What was read before a failure stays.
void ReadDataset(hid_t dataset, Object& object);

// Heeds the attributes by which MATLAB and hdf5storage say that a dataset is other than it seems:
// makes a logical array boolean and an empty array empty, and throws for objects and for text
// that is stored as numbers.
// `object` must have been read as any dataset is.
void ApplyMatlabMarks(hid_t dataset, Object& object);

}  // namespace tensorslice::hdf5
