// Edits the pages of listings.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "tensorslice/catalog.h"

namespace tensorslice::server {

// Visits the name of each tensor, problem, folder and bare name.
void ForEachName(Listing& page, absl::FunctionRef<void(std::string&)> visit);

void EraseNames(Listing& page, absl::FunctionRef<bool(const std::string&)> is_unwanted);

bool IsEmpty(const Listing& page);

// Adds a page of other names for the same query. The result ends where either does, or after
// `page_size` names unless that is 0.
void MergePages(Listing& page, Listing other, int64_t page_size);

}  // namespace tensorslice::server
