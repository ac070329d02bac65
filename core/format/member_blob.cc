// The members of zip archives. A deflated member can be inflated only in order, so its blob keeps
// places to go on from: where recent reads have stopped, and marks spread over all that was read.
#include "format/member_blob.h"

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "budget/stop_scope.h"
#include "storage/derived_blob.h"
#include "storage/fetch.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/mutex.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

constexpr int64_t kInflatedBlockBytes = 256 << 10;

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

// The check of one stored member. Thread-safe. Offsets count within the member.
//
// A zip member has one checksum, for all of its bytes. NumPy and Python's zipfile read a member
// whole, and so always notice damage. A slice of a large member must not cost that much, so a
// stored member is summed as far as reads have paid for: each read moves the sum on by as many
// bytes as it took. A whole read, in any order and in any number of calls, therefore ends with the
// verdict.
class MemberChecksum {
 public:
  // The sum may go as far as `paid_bytes` before any read.
  MemberChecksum(const ZipMember& member, int64_t paid_bytes)
      : member_(member), crc_(member), paid_bytes_(paid_bytes) {}

  // Returns how far the sum has come.
  int64_t position() const {
    const MutexLock lock(mutex_);
    return member_.bytes - crc_.remaining();
  }

  // Counts a read of `bytes`. If what it has `seen` at `offset` is the next of the sum, that need
  // not be read again.
  void NoteRead(int64_t bytes, int64_t offset = 0, std::span<const std::byte> seen = {}) const {
    const MutexLock lock(mutex_);
    paid_bytes_ = std::min(member_.bytes, paid_bytes_ + bytes);
    const int64_t summed = member_.bytes - crc_.remaining() - offset;
    if (summed >= 0 && summed < std::ssize(seen)) crc_.Add(seen.subspan(summed));
  }

  // Whether Settle would read from the archive, after a read of so many bytes.
  bool IsDueAfter(int64_t bytes) const {
    const MutexLock lock(mutex_);
    return Due(bytes).size() > 0;
  }

  // Sums what has been paid for. Fails if the member is known to be damaged.
  // Each reader sums from a copy, so that none waits for another's disk or network.
  absl::Status Settle(const Blob& archive) const {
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

 private:
  // Returns the range that is worth summing now, if any, with `more_bytes` paid for.
  ByteRange Due(int64_t more_bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const ByteRange paid{member_.bytes - crc_.remaining(),
                         paid_bytes_ + std::min(more_bytes, member_.bytes - paid_bytes_)};
    return paid.size() >= std::min(kStepBytes, crc_.remaining()) ? paid : ByteRange();
  }

  const ZipMember member_;
  mutable Mutex mutex_;
  mutable RunningCrc crc_ ABSL_GUARDED_BY(mutex_);
  mutable int64_t paid_bytes_ ABSL_GUARDED_BY(mutex_);
};

class StoredMember final : public DerivedBlob {
 public:
  StoredMember(BlobPointer archive, Description description, int64_t offset,
               std::shared_ptr<const MemberChecksum> checksum)
      : DerivedBlob(std::move(archive), std::move(description)),
        offset_(offset),
        checksum_(std::move(checksum)) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    TS_RETURN_IF_ERROR(base().ReadAt(offset_ + offset, out));
    checksum_->NoteRead(std::ssize(out), offset, out);
    return absl::OkStatus();
  }

  // A request that starts just past the checksum's position, as after a header, takes the gap
  // along.
  PendingPointer<FetchedBytes> StartFetch(ByteRange range) const override {
    const int64_t gap = range.begin - checksum_->position();
    const ByteRange asked{range.begin - (gap > 0 && gap <= kMaxJoinedGapBytes ? gap : 0),
                          range.end};
    return Converted<FetchedBytes>(
        base().StartFetch(asked.ShiftedBy(offset_)), [this, asked, range](FetchedBytes fetched) {
          fetched.range = asked;
          checksum_->NoteRead(asked.size(), asked.begin, fetched.bytes());
          return fetched.Narrowed(range);
        });
  }

  absl::StatusOr<std::span<const std::byte>> Map() const override {
    TS_ASSIGN_OR_RETURN(const std::span<const std::byte> archive, base().Map());
    return archive.empty() ? archive : archive.subspan(offset_, description().size);
  }

  void Prefetch(ByteRange range) const override { base().Prefetch(range.ShiftedBy(offset_)); }
  void NoteMappedRead(int64_t bytes) const override { checksum_->NoteRead(bytes); }

  bool IsWarm(int64_t bytes) const override {
    return base().IsWarm(bytes) && !checksum_->IsDueAfter(bytes);
  }

  absl::Status Verify() const override {
    const absl::Status sum = checksum_->Settle(base());
    TS_RETURN_IF_ERROR(base().Verify());
    return WithContext(sum, Quote(description().path));
  }

 private:
  const int64_t offset_;
  const std::shared_ptr<const MemberChecksum> checksum_;
};

// An inflater that stands at the end of a block, and that block.
struct Cursor {
  int64_t start_of_last() const { return inflater.position() - std::ssize(last); }

  Inflater inflater;
  std::vector<std::byte> last;
};

// Thread-safe.
class Bookmarks {
 public:
  explicit Bookmarks(const ZipMember& member)
      : member_(member),
        spacing_((member.bytes / kInflatedBlockBytes / kMaxMarks + 4) * kInflatedBlockBytes) {}

  static int64_t MemoryBytes(const ZipMember& member) {
    return member.bytes / Bookmarks(member).spacing_ * Inflater::kMemoryBytes +
           static_cast<int64_t>(kMaxCursors) * (Inflater::kMemoryBytes + kInflatedBlockBytes);
  }

  // Returns the cursor from which the block at `start` is nearest. Only the caller has that cursor.
  Cursor Take(int64_t start) const {
    const MutexLock lock(mutex_);
    const auto after = marks_.upper_bound(start);
    const Inflater* mark = after != marks_.begin() ? &std::prev(after)->second : nullptr;
    const auto progress = [&](const Cursor& cursor) {
      return cursor.start_of_last() <= start ? cursor.inflater.position() : -1;
    };
    const auto best = std::ranges::max_element(cursors_, {}, progress);
    if (best == cursors_.end() || progress(*best) < (mark != nullptr ? mark->position() : 0))
      return {mark != nullptr ? *mark : Inflater(member_)};
    Cursor cursor = std::move(*best);
    cursors_.erase(best);
    return cursor;
  }

  // A member of one block has nowhere to go on to, and a batch may have very many.
  void Return(Cursor cursor) const {
    if (member_.bytes <= kInflatedBlockBytes) return;
    const MutexLock lock(mutex_);
    if (cursors_.size() == kMaxCursors) cursors_.pop_front();
    cursors_.push_back(std::move(cursor));
  }

  // Returns no value until the member has been inflated to its end, or has proved damaged.
  std::optional<absl::Status> verdict() const {
    const MutexLock lock(mutex_);
    return verdict_;
  }

  void SetVerdict(absl::Status verdict) const {
    const MutexLock lock(mutex_);
    verdict_ = std::move(verdict);
  }

  void MarkIfDue(const Inflater& inflater) const {
    if (inflater.position() % spacing_ != 0) return;
    const MutexLock lock(mutex_);
    marks_.try_emplace(inflater.position(), inflater);
  }

 private:
  static constexpr int64_t kMaxMarks = 64;
  static constexpr size_t kMaxCursors = 4;

  const ZipMember member_;
  const int64_t spacing_;
  mutable Mutex mutex_;
  mutable std::map<int64_t, Inflater> marks_ ABSL_GUARDED_BY(mutex_);
  mutable std::list<Cursor> cursors_ ABSL_GUARDED_BY(mutex_);
  mutable std::optional<absl::Status> verdict_ ABSL_GUARDED_BY(mutex_);
};

class DeflatedMember final : public DerivedBlob {
 public:
  // `caches` may be null.
  DeflatedMember(BlobPointer archive, Description description, bool is_checked_at_once,
                 std::shared_ptr<const Bookmarks> bookmarks, Caches* caches)
      : DerivedBlob(std::move(archive), std::move(description)),
        is_checked_at_once_(is_checked_at_once),
        bookmarks_(std::move(bookmarks)),
        caches_(caches) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const int64_t start = offset - offset % kInflatedBlockBytes;
      const auto copy_from = [&](std::span<const std::byte> block) {
        block = block.subspan(offset - start);
        const size_t bytes = std::min(block.size(), out.size());
        CopyBytes(block.first(bytes), out.data());
        offset += static_cast<int64_t>(bytes);
        out = out.subspan(bytes);
      };
      if (const auto block =
              caches_ != nullptr ? caches_->chunks.Find<Block>(KeyOf(start)) : nullptr) {
        ++caches_->counts.found_in_cache;
        copy_from(*block);
        continue;
      }
      Cursor cursor = bookmarks_->Take(start);
      TS_RETURN_IF_ERROR(Advance(cursor, start));
      copy_from(cursor.last);
      bookmarks_->Return(std::move(cursor));
    }
    return absl::OkStatus();
  }

  // Only an inflater that has found the checksum right gives the last block.
  absl::Status Verify() const override {
    TS_RETURN_IF_ERROR(base().Verify());
    if (const std::optional<absl::Status> verdict = bookmarks_->verdict()) return *verdict;
    std::byte last{};
    return is_checked_at_once_ ? ReadAt(description().size - 1, {&last, 1}) : absl::OkStatus();
  }

  bool is_sequential() const override { return true; }

 private:
  using Block = std::vector<std::byte>;

  std::string KeyOf(int64_t start) const {
    return description().fingerprint + "block " + std::to_string(start);
  }

  // Inflates up to and including the block at `start`. A reader that jumps may come back for the
  // blocks on the way, so those are kept even if the whole member does not fit the cache.
  absl::Status Advance(Cursor& cursor, int64_t start) const {
    const HeaderSource archive(
        base().description().size,
        [&](int64_t offset, std::span<std::byte> out) { return base().ReadAt(offset, out); });
    const int64_t size = description().size;
    const bool jumps = cursor.inflater.position() < start;
    while (cursor.inflater.position() <= start) {
      TS_RETURN_IF_ERROR(StopScope::CheckWanted());
      cursor.last.resize(std::min(kInflatedBlockBytes, size - cursor.inflater.position()));
      const absl::Status status = cursor.inflater.Read(archive, cursor.last);
      if (!status.ok()) {
        TS_RETURN_IF_ERROR(base().Verify());
        absl::Status error = WithContext(status, Quote(description().path));
        if (absl::IsDataLoss(error)) bookmarks_->SetVerdict(error);
        return error;
      }
      if (cursor.inflater.position() == size) bookmarks_->SetVerdict(absl::OkStatus());
      bookmarks_->MarkIfDue(cursor.inflater);
      if (caches_ == nullptr) continue;
      ++caches_->counts.read;
      ++caches_->counts.decoded;
      if (!caches_->IsScan(jumps ? start + kInflatedBlockBytes - cursor.start_of_last() : size))
        Keep(cursor);
    }
    return absl::OkStatus();
  }

  void Keep(const Cursor& cursor) const {
    const auto copy = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Block> {
      TS_RETURN_IF_ERROR(reserve(std::ssize(cursor.last)));
      return cursor.last;
    };
    caches_->chunks.Get<Block>(KeyOf(cursor.start_of_last()), copy).IgnoreError();
  }

  const bool is_checked_at_once_;
  const std::shared_ptr<const Bookmarks> bookmarks_;
  Caches* const caches_;
};

// Returns the value that all readers of a member share, which for the first is `own`.
template <typename T>
absl::StatusOr<std::shared_ptr<const T>> SharedAmongReaders(const Blob::Description& member,
                                                            std::shared_ptr<const T> own,
                                                            int64_t bytes, Caches* caches) {
  using Pointer = std::shared_ptr<const T>;
  if (caches == nullptr) return own;
  const auto adopt = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Pointer> {
    TS_RETURN_IF_ERROR(reserve(bytes));
    return own;
  };
  TS_ASSIGN_OR_RETURN(const auto kept, caches->headers.Get<Pointer>(member.fingerprint, adopt));
  return Pointer(kept, kept->get());
}

}  // namespace

absl::StatusOr<BlobPointer> OpenMemberBlob(BlobPointer archive, const ZipMember& member,
                                           std::string path, Caches* caches, int64_t header_bytes) {
  const Blob::Description& whole = archive->description();
  Blob::Description description{std::move(path), member.bytes, whole.version,
                                absl::StrFormat("%s member %d %d %d ", whole.fingerprint,
                                                member.offset, member.bytes, member.is_deflated),
                                whole.is_fleeting};
  // The first read of a small member, of however little, checks all of the member.
  const bool is_small = member.bytes <= (archive->is_far() ? kStepBytes : 16 * kStepBytes);
  if (member.is_deflated) {
    const bool has_several_blocks = member.bytes > kInflatedBlockBytes;
    TS_ASSIGN_OR_RETURN(
        auto bookmarks,
        SharedAmongReaders(description, std::make_shared<const Bookmarks>(member),
                           Bookmarks::MemoryBytes(member), has_several_blocks ? caches : nullptr));
    return std::make_shared<const DeflatedMember>(std::move(archive), std::move(description),
                                                  is_small && has_several_blocks,
                                                  std::move(bookmarks), caches);
  }
  const auto own =
      std::make_shared<const MemberChecksum>(member, is_small ? member.bytes : header_bytes);
  TS_ASSIGN_OR_RETURN(auto checksum, SharedAmongReaders(description, own, 0, caches));
  return std::make_shared<const StoredMember>(std::move(archive), std::move(description),
                                              member.offset, std::move(checksum));
}

}  // namespace tensorslice::format
