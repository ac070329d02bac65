#include "server/bands.h"

#include <algorithm>

#include "io/spool.h"

namespace tensorslice::server {
namespace {

int64_t MaxBytesInMemory(const Engine& engine) {
  return std::min<int64_t>(engine.admission->limits().memory_bytes / 8, 512 << 20);
}

// Returns the seams from the first element that is wanted to the end of the last.
std::vector<int64_t> SeamsWithin(const Engine& engine, const Job& job, int64_t band_bytes,
                                 int64_t begin, int64_t end) {
  constexpr int64_t kMaxBands = 1 << 14;
  const int64_t spacing =
      std::max(std::min(band_bytes, MaxBytesInMemory(engine) / 2), job.byte_count() / kMaxBands);
  begin = job.ElementStart(begin);
  end = job.ElementStart(end + std::min<int64_t>(sizeof(Element) - 1, job.byte_count() - end));
  std::vector<int64_t> seams = job.Seams(spacing);
  std::erase_if(seams, [=](int64_t seam) { return seam <= begin || seam >= end; });
  seams.insert(seams.begin(), begin);
  seams.push_back(end);
  return seams;
}

int64_t LargestGap(const std::vector<int64_t>& seams) {
  int64_t largest = 0;
  for (size_t i = 1; i < seams.size(); ++i) largest = std::max(largest, seams[i] - seams[i - 1]);
  return largest;
}

BufferPool PoolOfSlots(int64_t bytes) {
  return BufferPool({.buffer_bytes = bytes, .max_idle_bytes = Bands::kSlots * bytes});
}

}  // namespace

Bands::Bands(const CallContext& call, const Job& job, int64_t band_bytes, int64_t begin,
             int64_t end)
    : call_(call),
      job_(job),
      seams_(SeamsWithin(call.engine, job, band_bytes, begin, end)),
      largest_bytes_(LargestGap(seams_)),
      buffers_(PoolOfSlots(std::min(largest_bytes_, MaxBytesInMemory(call.engine)))) {}

void Bands::ReserveSpool() {
  if (largest_bytes_ <= buffers_.buffer_bytes()) return;
  const int64_t bytes =
      largest_bytes_ + std::min(largest_bytes_, seams_.back() - seams_.front() - largest_bytes_);
  may_spool_ = call_.ticket->Reserve({.spool_bytes = bytes}).ok();
  ++(may_spool_ ? call_.engine.spooled_results : call_.engine.multi_pass_results);
}

int64_t Bands::EndOf(int64_t begin) const {
  const int64_t end = *std::upper_bound(seams_.begin(), seams_.end() - 1, begin);
  return may_spool_ || end - begin <= buffers_.buffer_bytes()
             ? end
             : job_.ElementStart(begin + buffers_.buffer_bytes());
}

absl::StatusOr<SharedBytes> Bands::MemoryFor(int64_t bytes) const {
  if (bytes <= buffers_.buffer_bytes()) return buffers_.Acquire(bytes, call_.ticket);
  return io::MapSpoolFile(call_.engine.spool_directory, bytes, call_.ticket);
}

}  // namespace tensorslice::server
