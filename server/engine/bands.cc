#include "server/bands.h"

#include <algorithm>
#include <utility>

#include "spool.h"

namespace tensorslice::server {
namespace {

int64_t MaxBytesInMemory(const Engine& engine) {
  return std::min<int64_t>(engine.admission->limits().memory_bytes / 8, 512 << 20);
}

// A band should keep all threads busy, and a result have a bounded number of them.
int64_t SpacingFor(const Engine& engine, const Job& job) {
  constexpr int64_t kBytesForAThread = 4 << 20;
  constexpr int64_t kMaxBands = 1 << 14;
  return std::max(
      std::min(kBytesForAThread * engine.scheduler.compute_threads(), MaxBytesInMemory(engine) / 2),
      job.byte_count() / kMaxBands);
}

int64_t LargestGap(const std::vector<int64_t>& seams) {
  int64_t largest = 0;
  for (int64_t last = 0; const int64_t seam : seams)
    largest = std::max(largest, seam - std::exchange(last, seam));
  return largest;
}

}  // namespace

Bands::Bands(const CallContext& call, const Job& job)
    : call_(call),
      job_(job),
      seams_(job.Seams(SpacingFor(call.engine, job))),
      largest_bytes_(LargestGap(seams_)),
      buffers_(std::min(largest_bytes_, MaxBytesInMemory(call.engine)), kSlots) {}

void Bands::ReserveSpool() {
  if (largest_bytes_ <= buffers_.buffer_bytes()) return;
  const int64_t bytes =
      largest_bytes_ + std::min(largest_bytes_, job_.byte_count() - largest_bytes_);
  may_spool_ = call_.ticket->Reserve({.spool_bytes = bytes}).ok();
  ++(may_spool_ ? call_.engine.spooled_results : call_.engine.multi_pass_results);
}

int64_t Bands::EndOf(int64_t begin) const {
  const int64_t end = *std::ranges::upper_bound(seams_, std::min(begin, job_.byte_count() - 1));
  return may_spool_ || end - begin <= buffers_.buffer_bytes()
             ? end
             : job_.ElementStart(begin + buffers_.buffer_bytes());
}

absl::StatusOr<SharedBytes> Bands::MemoryFor(int64_t bytes) const {
  if (bytes <= buffers_.buffer_bytes()) return buffers_.Acquire(bytes, call_.ticket);
  return MapSpoolFile(call_.engine.spool_directory, bytes, call_.ticket);
}

}  // namespace tensorslice::server
