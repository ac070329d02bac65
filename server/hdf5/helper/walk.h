#pragma once

#include <deque>
#include <span>

#include "dataset.h"

namespace tensorslice::hdf5 {

inline constexpr size_t kMaxDepth = 128;

// Says that the objects which these links lead to will all be opened.
void AnticipateTargets(std::span<const Link> links);

// Returns an object for each name that links lead to from the file's root, with the conventions of
// netCDF applied.
std::deque<Object> DescribeAll(hid_t file);

}  // namespace tensorslice::hdf5
