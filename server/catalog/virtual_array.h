#pragma once

#include <string>
#include <string_view>

#include "catalog/catalog.h"

namespace tensorslice::server {

// Makes a join of an array that has a virtual layout, and gives it its true shape, and a version
// that covers its sources. Those are found as links are, and one that is missing is an error. If
// the `pinned_version` is that of an earlier call's join, no source is opened.
absl::Status AssembleVirtual(const Catalog& catalog, const std::string& name,
                             std::string_view pinned_version, StoredArray& array);

}  // namespace tensorslice::server
