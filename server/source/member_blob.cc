// The members of zip archives. A deflated one can be inflated only in order, so it keeps places to
// go on from: where recent reads have stopped, and marks that are spread over all it has seen.
#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "derived_blob.h"
#include "member_checksum.h"
#include "server/stored_source.h"
#include "tensorslice/internal/bytes.h"

namespace tensorslice::server {
namespace {

using format::Inflater;
using format::ZipMember;

constexpr int64_t kBlockBytes = 256 << 10;

class StoredMember final : public DerivedBlob {
 public:
  StoredMember(BlobPointer archive, Description description, const ZipMember& member,
               std::shared_ptr<const MemberChecksum> checksum)
      : DerivedBlob(std::move(archive), std::move(description)),
        member_(member),
        checksum_(std::move(checksum)) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out,
                      const std::stop_token& stop) const override {
    TS_RETURN_IF_ERROR(base().ReadAt(member_.offset + offset, out, stop));
    if (std::ssize(out) < member_.bytes) return checksum_->NoteRead(base(), std::ssize(out), stop);
    format::RunningCrc crc(member_);
    crc.Add(out);
    if (!crc.Check().ok()) TS_RETURN_IF_ERROR(Verify());
    return WithContext(crc.Check(), Quote(description().path));
  }

 private:
  const ZipMember member_;
  const std::shared_ptr<const MemberChecksum> checksum_;
};

// An inflater that stands at the end of a block, and that block.
struct Cursor {
  int64_t start_of_last() const { return inflater.position() - std::ssize(last); }

  Inflater inflater;
  std::vector<std::byte> last;
};

// It is thread-safe.
class Bookmarks {
 public:
  explicit Bookmarks(const ZipMember& member)
      : member_(member), spacing_((member.bytes / kBlockBytes / kMaxMarks + 4) * kBlockBytes) {}

  static int64_t MemoryBytes(const ZipMember& member) {
    return member.bytes / Bookmarks(member).spacing_ * Inflater::kMemoryBytes +
           static_cast<int64_t>(kMaxCursors) * (Inflater::kMemoryBytes + kBlockBytes);
  }

  // Returns the cursor from which the block at `start` is nearest. Nobody else has it meanwhile.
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

  void Return(Cursor cursor) const {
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
  // `resources` may be null.
  DeflatedMember(BlobPointer archive, Description description, bool is_checked_at_once,
                 std::shared_ptr<const Bookmarks> bookmarks, SourceResources* resources)
      : DerivedBlob(std::move(archive), std::move(description)),
        is_checked_at_once_(is_checked_at_once),
        bookmarks_(std::move(bookmarks)),
        resources_(resources) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out,
                      const std::stop_token& stop) const override {
    TS_RETURN_IF_ERROR(bookmarks_->verdict().value_or(absl::OkStatus()));
    TS_RETURN_IF_ERROR(ReadBlocks(offset, out, stop));
    if (!is_checked_at_once_) return absl::OkStatus();
    if (const std::optional<absl::Status> verdict = bookmarks_->verdict()) return *verdict;
    std::byte last{};  // Only an inflater that has found the checksum right gives the last block.
    return ReadBlocks(description().size - 1, {&last, 1}, stop);
  }

 private:
  using Block = std::vector<std::byte>;

  absl::Status ReadBlocks(int64_t offset, std::span<std::byte> out,
                          const std::stop_token& stop) const {
    while (!out.empty()) {
      const int64_t start = offset - offset % kBlockBytes;
      const auto copy_from = [&](std::span<const std::byte> block) {
        block = block.subspan(offset - start);
        const size_t bytes = std::min(block.size(), out.size());
        CopyBytes(block.first(bytes), out.data());
        offset += static_cast<int64_t>(bytes);
        out = out.subspan(bytes);
      };
      if (const auto block =
              resources_ != nullptr ? resources_->chunks.Find<Block>(KeyOf(start)) : nullptr) {
        ++resources_->counts.found_in_cache;
        copy_from(*block);
        continue;
      }
      Cursor cursor = bookmarks_->Take(start);
      TS_RETURN_IF_ERROR(Advance(cursor, start, stop));
      copy_from(cursor.last);
      if (description().size > kBlockBytes) bookmarks_->Return(std::move(cursor));
    }
    return absl::OkStatus();
  }

  std::string KeyOf(int64_t start) const {
    return description().fingerprint + "block " + std::to_string(start);
  }

  // Inflates up to and including the block at `start`. A reader that jumps may come back for the
  // blocks on the way, so those are kept even if the whole member does not fit the cache.
  absl::Status Advance(Cursor& cursor, int64_t start, const std::stop_token& stop) const {
    const format::HeaderSource archive(
        base().description().size,
        [&](int64_t offset, std::span<std::byte> out) { return base().ReadAt(offset, out, stop); });
    const bool jumps = cursor.inflater.position() < start;
    while (cursor.inflater.position() <= start) {
      if (stop.stop_requested()) return absl::CancelledError();
      cursor.last.resize(std::min(kBlockBytes, description().size - cursor.inflater.position()));
      if (const absl::Status status = cursor.inflater.Read(archive, cursor.last); !status.ok()) {
        TS_RETURN_IF_ERROR(Verify());
        absl::Status error = WithContext(status, Quote(description().path));
        if (absl::IsDataLoss(error)) bookmarks_->SetVerdict(error);
        return error;
      }
      if (cursor.inflater.position() == description().size)
        bookmarks_->SetVerdict(absl::OkStatus());
      bookmarks_->MarkIfDue(cursor.inflater);
      if (resources_ == nullptr) continue;
      ++resources_->counts.read;
      ++resources_->counts.decoded;
      if (!resources_->IsScan(jumps ? start + kBlockBytes - cursor.start_of_last()
                                    : description().size))
        Keep(cursor);
    }
    return absl::OkStatus();
  }

  void Keep(const Cursor& cursor) const {
    const auto copy = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Block> {
      TS_RETURN_IF_ERROR(reserve(std::ssize(cursor.last)));
      return cursor.last;
    };
    resources_->chunks
        .Get<Block>(
            KeyOf(cursor.start_of_last()), [](const Block&) { return true; }, copy)
        .IgnoreError();
  }

  const bool is_checked_at_once_;
  const std::shared_ptr<const Bookmarks> bookmarks_;
  SourceResources* const resources_;
};

}  // namespace

absl::StatusOr<BlobPointer> MakeMemberBlob(BlobPointer archive, const ZipMember& member,
                                           std::string path, SourceResources* resources) {
  const Blob::Description& whole = archive->description();
  Blob::Description description{std::move(path), member.bytes, whole.version,
                                absl::StrFormat("%s member %d ", whole.fingerprint, member.offset)};
  if (!member.is_deflated) {
    auto checksum = std::make_shared<const MemberChecksum>(*archive, member, member.bytes);
    if (resources != nullptr && member.bytes > kBlockBytes) {
      TS_ASSIGN_OR_RETURN(
          checksum, MemberChecksum::Shared(*archive, member, member.bytes, resources->headers));
    }
    return std::make_shared<const StoredMember>(std::move(archive), std::move(description), member,
                                                std::move(checksum));
  }
  const bool is_checked_at_once = member.bytes > kBlockBytes && IsCheckedAtOnce(*archive, member);
  using Shared = std::shared_ptr<const Bookmarks>;
  Shared bookmarks = std::make_shared<const Bookmarks>(member);
  if (resources != nullptr && member.bytes > kBlockBytes) {
    const auto adopt = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Shared> {
      TS_RETURN_IF_ERROR(reserve(Bookmarks::MemoryBytes(member)));
      return bookmarks;
    };
    TS_ASSIGN_OR_RETURN(const auto kept,
                        resources->headers.Get<Shared>(
                            description.fingerprint, [](const Shared&) { return true; }, adopt));
    bookmarks = Shared(kept, kept->get());
  }
  return std::make_shared<const DeflatedMember>(std::move(archive), std::move(description),
                                                is_checked_at_once, std::move(bookmarks),
                                                resources);
}

}  // namespace tensorslice::server
