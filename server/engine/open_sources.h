#pragma once

#include <memory>
#include <optional>

#include "server/job.h"
#include "server/step_chain.h"

namespace tensorslice::server {

// Does what OpenSources does, if that takes less time than a change of thread.
std::optional<Sources> OpenSourcesIfBrief(const Batch& batch,
                                          const std::shared_ptr<const void>& owner, Opener& opener);

// `owner` keeps the bytes of the inline sources alive. The first few files stay open for the call,
// and more for as long as its ticket gets room. The rest are opened again for each read, so the
// call fails if one of those is replaced meanwhile.
absl::StatusOr<Sources> OpenSources(const Batch& batch, const std::shared_ptr<const void>& owner,
                                    const CallContext& call);

}  // namespace tensorslice::server
