// Finds the names of one page of a listing.
#pragma once

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "catalog/catalog.h"
#include "folder_match.h"
#include "page_names.h"

namespace tensorslice::server {

// Returns the first `limit` names that `query` asks for, with what folders and headers say of them.
// With a `match`, the entries of the folder that the query names go to that instead.
absl::StatusOr<PageNames::Names> WalkForNames(const Catalog& catalog, const ListQuery& query,
                                              size_t limit, Skipped skipped, const Workers& waiters,
                                              FolderMatch* match = nullptr);

// Returns the outcome of `work` for each item. Items that lacked memory beside others run again
// alone.
std::vector<absl::Status> RunTogether(const Workers& waiters, size_t count,
                                      absl::FunctionRef<absl::Status(size_t)> work);

}  // namespace tensorslice::server
