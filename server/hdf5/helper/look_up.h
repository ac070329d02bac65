#pragma once

#include <optional>
#include <string_view>

#include "dataset.h"

namespace tensorslice::hdf5 {

// Returns just what DescribeAll has for `key`, or no value if only DescribeAll can tell. That is so
// outside netCDF, where any dataset bears on the numbers of phony dimensions, and for whatever is
// missing, refused or unusual. The root's group is never described alone: it marks a whole.
std::optional<Object> DescribeAlone(hid_t file, std::string_view key);

}  // namespace tensorslice::hdf5
