#pragma once

#include "absl/status/statusor.h"
#include "catalog.h"
#include "open_file.h"
#include "server/store.h"
#include "tensorslice/catalog.h"
#include "tree.h"

namespace tensorslice::server {

// One page of the store. It visits only the directories and files whose names could be on it, and
// describes each name through `catalog`, so a listing never disagrees with a fetch.
absl::StatusOr<Listing> ListPage(const Tree& tree, OpenFiles& files, const Catalog& catalog,
                                 const ListQuery& query, Skipped skipped);

}  // namespace tensorslice::server
