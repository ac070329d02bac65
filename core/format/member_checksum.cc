#include "member_checksum.h"

#include <algorithm>
#include <deque>

#include "budget/stop_scope.h"

namespace tensorslice::format {
namespace {

// Small reads save up for a step of this size.
constexpr int64_t kStepBytes = int64_t{1} << 20U;

absl::Status SumRange(const Blob& archive, ByteRange range, RunningCrc& crc) {
  constexpr size_t kMaxRequests = 8;
  const int64_t request_bytes = archive.is_far() ? kStepBytes : 64 << 10;
  std::deque<PendingPointer<FetchedBytes>> fetches;
  for (; range.size() > 0 || !fetches.empty(); fetches.pop_front()) {
    while (range.size() > 0 && fetches.size() < kMaxRequests) {
      const ByteRange step{range.begin, std::min(range.end, range.begin + request_bytes)};
      fetches.push_back(archive.StartFetch(step));
      range.begin = step.end;
    }
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    TS_ASSIGN_OR_RETURN(const FetchedBytes fetched, fetches.front()->Await());
    crc.Add(fetched.bytes());
  }
  return absl::OkStatus();
}

}  // namespace

bool IsCheckedAtOnce(const Blob& archive, const ZipMember& member) {
  return member.bytes <= (archive.is_far() ? kStepBytes : 16 * kStepBytes);
}

int64_t MemberChecksum::position() const {
  const MutexLock lock(mutex_);
  return member_.bytes - crc_.remaining();
}

void MemberChecksum::NoteRead(int64_t offset, std::span<const std::byte> bytes) const {
  NoteRead(std::ssize(bytes));
  const MutexLock lock(mutex_);
  const int64_t summed = member_.bytes - crc_.remaining() - offset;
  if (summed >= 0 && summed < std::ssize(bytes)) crc_.Add(bytes.subspan(summed));
}

void MemberChecksum::NoteRead(int64_t bytes) const {
  const MutexLock lock(mutex_);
  paid_bytes_ = std::min(member_.bytes, paid_bytes_ + bytes);
}

ByteRange MemberChecksum::Due(int64_t more_bytes) const {
  const ByteRange paid{member_.bytes - crc_.remaining(),
                       paid_bytes_ + std::min(more_bytes, member_.bytes - paid_bytes_)};
  return paid.size() >= std::min(kStepBytes, crc_.remaining()) ? paid : ByteRange();
}

bool MemberChecksum::IsDueAfter(int64_t bytes) const {
  const MutexLock lock(mutex_);
  return Due(bytes).size() > 0;
}

// Each reader sums from a copy, so that none waits for another's disk or network.
absl::Status MemberChecksum::Settle(const Blob& archive) const {
  MutexLock lock(mutex_);
  if (const ByteRange due = Due(0); due.size() > 0) {
    RunningCrc crc = crc_;
    lock.Unlock();
    TS_RETURN_IF_ERROR(SumRange(archive, due.ShiftedBy(member_.offset), crc));
    lock.Lock();
    if (crc.remaining() < crc_.remaining()) crc_ = crc;
  }
  return crc_.Check();
}

}  // namespace tensorslice::format
