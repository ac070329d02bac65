// Turns a batch's sources into open ones. A tensor that the batch names twice is opened once, so
// its operations share their work. `owner` keeps the bytes of the inline sources alive.
#pragma once

#include <memory>
#include <optional>

#include "server/job.h"
#include "server/step_chain.h"

namespace tensorslice::server {

// Does what OpenSources does, if that takes less time than a change of thread.
std::optional<Sources> OpenSourcesIfBrief(const Batch& batch,
                                          const std::shared_ptr<const void>& owner,
                                          const CallContext& call);

// Opens the stored tensors together, on `waiters`. The first few files stay open for the call, and
// more for as long as its ticket gets room. The rest are opened again for each read, so the call
// fails if one of those is replaced meanwhile.
absl::StatusOr<Sources> OpenSources(const Batch& batch, const std::shared_ptr<const void>& owner,
                                    const CallContext& call, const Workers& waiters);

}  // namespace tensorslice::server
