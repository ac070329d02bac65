#pragma once

#include <memory>

#include "server/job.h"
#include "server/step_chain.h"

namespace tensorslice::server {

Work WorkOfOpening(const Batch& batch, Opener& opener);

// `owner` keeps the bytes of the inline sources alive. The first few files stay open for the call,
// and more for as long as its ticket gets room. The rest are opened again for each read, so the
// call fails if one of those is replaced meanwhile.
absl::StatusOr<Sources> OpenSources(const Batch& batch, const std::shared_ptr<const void>& owner,
                                    const CallContext& call);

}  // namespace tensorslice::server
