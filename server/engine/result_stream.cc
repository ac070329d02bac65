#include "server/result_stream.h"

#include <algorithm>
#include <utility>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

absl::Status Cancelled() { return absl::CancelledError("the call was cancelled"); }

}  // namespace

Pool PoolFor(const Job& job, const Backend& backend) {
  if (backend.Blocks()) return Pool::kDevice;
  return job.Blocks() ? Pool::kIo : Pool::kCompute;
}

ResultStream::ResultStream(std::shared_ptr<const Job> job, int64_t offset, Scheduler& scheduler,
                           const BufferPool& buffers, std::shared_ptr<const void> ticket,
                           ChunkWriter& writer, std::stop_token stop)
    : job_(std::move(job)),
      offset_(offset),
      pool_(PoolFor(*job_, scheduler.backend())),
      scheduler_(scheduler),
      buffers_(buffers),
      ticket_(std::move(ticket)),
      writer_(writer),
      stop_(std::move(stop)),
      next_begin_(job_->ElementStart(offset)) {}

void ResultStream::Start() {
  const auto keep_alive = shared_from_this();
  Advance(std::unique_lock(mutex_));
}

void ResultStream::StartHere() {
  const auto keep_alive = shared_from_this();
  std::unique_lock lock(mutex_);
  Slot& first = *ClaimNextSlot();
  Advance(std::move(lock));
  Compute(first, scheduler_.bare_backend());
}

void ResultStream::OnWritten(bool ok) {
  const auto keep_alive = shared_from_this();
  std::unique_lock lock(mutex_);
  writing_ = false;
  window_.pop_front();
  if (!ok) error_.Update(Cancelled());
  Advance(std::move(lock));
}

// Needs the lock. Null if the window is full or the output has run out.
ResultStream::Slot* ResultStream::ClaimNextSlot() {
  if (all_claimed_ || window_.size() == kWindow) return nullptr;
  const int64_t end = job_->ChunkEnd(next_begin_, buffers_.buffer_bytes());
  all_claimed_ = end == job_->byte_count();
  return &window_.emplace_back(Slot{std::exchange(next_begin_, end), end});
}

void ResultStream::Post(Slot& slot) {
  scheduler_.Post(pool_, [self = shared_from_this(), &slot] {
    self->Compute(slot, self->scheduler_.backend());
  });
}

void ResultStream::Compute(Slot& slot, const Backend& backend) {
  SharedBytes data;
  const absl::Status status = CatchExceptions([&]() -> absl::Status {
    if (stop_.stop_requested()) return Cancelled();
    TS_ASSIGN_OR_RETURN(data, buffers_.Acquire(slot.end - slot.begin, ticket_));
    return job_->Write(backend, slot.begin, data.bytes);
  });
  std::unique_lock lock(mutex_);
  error_.Update(status);
  slot.data = std::move(data);
  Advance(std::move(lock));
}

// The writer is called without the lock, because it may answer at once.
void ResultStream::Advance(std::unique_lock<std::mutex> lock) {
  if (!error_.ok()) {
    if (std::exchange(writing_, true)) return;
    const absl::Status error = error_;
    lock.unlock();
    writer_.Abort(error);
    return;
  }

  while (Slot* slot = ClaimNextSlot()) Post(*slot);
  if (writing_ || !window_.front().data) return;
  writing_ = true;
  Slot& slot = window_.front();
  OutputChunk chunk{std::max(slot.begin, offset_), *std::move(slot.data),
                    slot.end == job_->byte_count()};
  // A stream that resumes inside an element computes all of it, and sends the rest.
  chunk.data.bytes = chunk.data.bytes.subspan(chunk.offset - slot.begin);
  lock.unlock();
  writer_.Write(std::move(chunk));
}

}  // namespace tensorslice::server
