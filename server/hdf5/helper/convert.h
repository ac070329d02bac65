// Has libhdf5 read the elements that do not lie in a file as they are served.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "library.h"

namespace tensorslice::hdf5 {

// Gives the library our own decompressors, in place of plugins.
void RegisterPluginFilters();

// Answers the question kConvert. Elements beyond the dataset are its fill value.
std::string ConvertBox(hid_t file, std::span<const int64_t> question);

}  // namespace tensorslice::hdf5
