#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "library.h"

namespace tensorslice::hdf5 {

// Sends a record for each name that links lead to from the file's root.
void Catalogue(hid_t file, absl::FunctionRef<void(std::string_view record)> send);

}  // namespace tensorslice::hdf5
