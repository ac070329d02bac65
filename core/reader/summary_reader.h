#pragma once

#include <cstdint>
#include <vector>

#include "reader/reader.h"

namespace tensorslice {

// The functions here are for a plan that has a summary. They do what Source::CostOf, SeamsOf and
// Read do for any other.
ReadCost CostOfSummary(const Source& source, const Plan& plan, const ReadLimits& limits,
                       bool may_be_brief);
std::vector<int64_t> SeamsOfSummary(const Source& source, const Plan& plan, int64_t spacing);
absl::Status ReadSummary(const ReadPart& part, const ReadContext& context);

}  // namespace tensorslice
