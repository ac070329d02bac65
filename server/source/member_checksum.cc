#include "member_checksum.h"

#include <algorithm>
#include <deque>
#include <vector>

#include "server/remote_blob.h"

namespace tensorslice::server {
namespace {

// Small reads save up for a step of this size.
constexpr int64_t kStepBytes = int64_t{1} << 20U;

absl::Status SumAcrossNetwork(const RemoteBlob& archive, ElementRange range,
                              format::RunningCrc& crc) {
  constexpr size_t kMaxRequests = 8;
  std::deque<std::pair<ElementRange, std::unique_ptr<Fetch>>> fetches;
  while (range.size() > 0 || !fetches.empty()) {
    while (range.size() > 0 && fetches.size() < kMaxRequests) {
      const ElementRange step{range.begin, std::min(range.end, range.begin + kStepBytes)};
      fetches.emplace_back(step, archive.StartFetch(step));
      range.begin = step.end;
    }
    TS_ASSIGN_OR_RETURN(const BlobPointer fetched, fetches.front().second->Await());
    crc.Add(fetched->AsRemote()->Held(fetches.front().first));
    fetches.pop_front();
  }
  return absl::OkStatus();
}

absl::Status Sum(const Blob& archive, ElementRange range, format::RunningCrc& crc,
                 const std::stop_token& stop) {
  if (const RemoteBlob* remote = archive.AsRemote()) return SumAcrossNetwork(*remote, range, crc);
  for (std::vector<std::byte> piece; range.size() > 0; range.begin += std::ssize(piece)) {
    if (stop.stop_requested()) return absl::CancelledError();
    piece.resize(std::min<int64_t>(range.size(), 256 << 10));
    TS_RETURN_IF_ERROR(archive.ReadAt(range.begin, piece, stop));
    crc.Add(piece);
  }
  return absl::OkStatus();
}

}  // namespace

bool IsCheckedAtOnce(const Blob& archive, const format::ZipMember& member) {
  return member.bytes <= (archive.is_far() ? kStepBytes : 16 * kStepBytes);
}

MemberChecksum::MemberChecksum(const Blob& archive, const format::ZipMember& member,
                               int64_t useful_bytes)
    : member_(member),
      crc_(member),
      paid_bytes_(member.bytes - (IsCheckedAtOnce(archive, member) ? 0 : useful_bytes)) {}

absl::StatusOr<std::shared_ptr<const MemberChecksum>> MemberChecksum::Shared(
    const Blob& archive, const format::ZipMember& member, int64_t useful_bytes, Cache& cache) {
  using Owned = std::unique_ptr<const MemberChecksum>;
  const auto make = [&](const Cache::Reserve&) -> absl::StatusOr<Owned> {
    return std::make_unique<const MemberChecksum>(archive, member, useful_bytes);
  };
  const std::string key =
      absl::StrFormat("%s checksum %d", archive.description().fingerprint, member.offset);
  TS_ASSIGN_OR_RETURN(const auto kept,
                      cache.Get<Owned>(key, [](const Owned&) { return true; }, make));
  return std::shared_ptr<const MemberChecksum>(kept, kept->get());
}

bool MemberChecksum::IsDueAfter(int64_t bytes) const {
  const MutexLock lock(mutex_);
  const int64_t owed = paid_bytes_ + bytes - (member_.bytes - crc_.remaining());
  return crc_.remaining() > 0 && owed >= std::min(kStepBytes, crc_.remaining());
}

// Readers sum side by side, each from a copy, so none waits for another's disk or network.
absl::Status MemberChecksum::NoteRead(const Blob& archive, int64_t bytes,
                                      const std::stop_token& stop) const {
  MutexLock lock(mutex_);
  paid_bytes_ = std::min(member_.bytes, paid_bytes_ + bytes);
  format::RunningCrc crc = crc_;
  const ElementRange owed{member_.offset + member_.bytes - crc.remaining(),
                          member_.offset + paid_bytes_};
  if (owed.size() > 0 && owed.size() >= std::min(kStepBytes, crc.remaining())) {
    lock.Unlock();
    TS_RETURN_IF_ERROR(Sum(archive, owed, crc, stop));
    TS_RETURN_IF_ERROR(archive.Verify());
    lock.Lock();
    if (crc.remaining() < crc_.remaining()) crc_ = crc;
  }
  return WithContext(crc_.Check(), absl::StrFormat("the member at byte %d of %s", member_.offset,
                                                   Quote(archive.description().path)));
}

}  // namespace tensorslice::server
