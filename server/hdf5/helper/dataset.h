#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "format/attribute_set.h"
#include "library.h"

namespace tensorslice::hdf5 {

// What is known of one name in a file, before its dimensions are worked out.
struct Object {
  std::string key;
  hobj_ref_t address = 0;
  bool is_group = false;
  std::optional<Failure> failure;
  format::AttributeSet attributes;

  // These are of a dataset.
  std::vector<hsize_t> shape;
  std::vector<hobj_ref_t> scales;
  bool can_grow = false;  // This is along its first axis.
  bool has_own_fill = false;
  nlohmann::json storage;  // It has the record's fields that say what lies where.
};

// Fills in `object`, as far as it gets before it throws.
void ReadDataset(hid_t dataset, Object& object);

// Returns bytes as a record has them.
std::string ToHexadecimal(std::string_view bytes);

}  // namespace tensorslice::hdf5
