#pragma once

#include <cstdint>
#include <vector>

#include "server/job.h"
#include "server/step_chain.h"

namespace tensorslice::server {

// How a job is cut if its messages are too small to be computed one by one, and where the
// parts are kept until they are sent. A *band* reaches from one of the job's seams to the next. It
// is computed in memory if it fits there, or else in the spool, or else in several passes.
//
// The const methods are thread-safe.
class Bands {
 public:
  static constexpr int64_t kSlots = 2;  // One is being sent while the next is computed.

  // `call` and `job` must outlive it. Only bytes [begin, end) of the output are wanted.
  Bands(const CallContext& call, const Job& job, int64_t band_bytes, int64_t begin, int64_t end);

  // Returns what its slots may take together.
  int64_t memory_bytes() const { return kSlots * buffers_.buffer_bytes(); }

  // Reserves the spool that it needs, and settles for passes if there is none. Call it once, before
  // the rest.
  void ReserveSpool();

  // Returns the end of the band, or of the pass, that starts at `begin`.
  int64_t EndOf(int64_t begin) const;

  absl::StatusOr<SharedBytes> MemoryFor(int64_t bytes) const;

 private:
  const CallContext& call_;
  const Job& job_;
  const std::vector<int64_t> seams_;
  const int64_t largest_bytes_;
  const BufferPool buffers_;
  bool may_spool_ = false;
};

}  // namespace tensorslice::server
