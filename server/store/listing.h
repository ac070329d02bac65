#pragma once

#include "absl/status/statusor.h"
#include "catalog.h"
#include "server/store.h"

namespace tensorslice::server {

// Returns one page of the store. It visits only the folders and files whose names could be on it,
// and never the chunks of an array.
absl::StatusOr<Listing> ListPage(const Catalog& catalog, const ListQuery& query, Skipped skipped);

}  // namespace tensorslice::server
