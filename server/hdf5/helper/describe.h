// Describes all names of a file (walk.cc), or only one (look_up.cc).
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string_view>

#include "dataset.h"

namespace tensorslice::hdf5 {

inline constexpr size_t kMaxDepth = 128;

// Says that the objects which these links lead to will all be opened.
void AnticipateTargets(std::span<const Link> links);

// Returns an object for each name that links lead to from the file's root, with the conventions of
// netCDF applied.
std::deque<Object> DescribeAll(hid_t file);

// Returns just what DescribeAll has for `key`, or no value if only DescribeAll can tell. That is so
// outside netCDF, where any dataset bears on the numbers of phony dimensions, and for whatever is
// missing, refused or unusual. The root's group is never described alone: it marks a whole.
std::optional<Object> DescribeAlone(hid_t file, std::string_view key);

}  // namespace tensorslice::hdf5
