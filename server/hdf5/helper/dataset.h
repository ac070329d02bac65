#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/attribute_set.h"
#include "library.h"

namespace tensorslice::hdf5 {

struct Dimension {
  std::string name;
  bool is_unlimited = false;
  hsize_t length = 0;  // This is the longest that any variable has.
};

// What is known of one name in a file.
struct Object {
  std::string_view name() const { return std::string_view(key).substr(key.rfind('/') + 1); }

  std::string key;
  hobj_ref_t address = 0;
  bool is_group = false;
  std::optional<Failure> failure;
  format::AttributeSet attributes;

  // These are of a dataset.
  std::vector<hsize_t> shape;
  std::vector<bool> is_unlimited;  // Each axis has an entry.
  std::vector<hobj_ref_t> scales;
  bool has_references = false;
  std::string type_unknown_to_netcdf;
  std::vector<std::shared_ptr<Dimension>> dimensions;  // AssignDimensions sets these.
  bool has_own_fill = false;
  nlohmann::json storage;  // It has the record's fields that say what lies where.
};

// Fills in `object`, as far as it gets before it throws.
void ReadDataset(hid_t dataset, Object& object);

// Returns bytes as a record has them.
std::string ToHexadecimal(std::string_view bytes);

}  // namespace tensorslice::hdf5
