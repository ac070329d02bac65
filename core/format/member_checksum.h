// A zip member has one checksum, for all of its bytes. NumPy and Python's zipfile read a member
// whole, and so always notice damage. A slice of a large member must not cost that much, so a
// stored member is summed as far as reads have paid for: each read moves the sum on by as many
// bytes as it took. A whole read, in any order and in any number of calls, therefore ends with the
// verdict.
#pragma once

#include <cstdint>

#include "format/inflater.h"
#include "storage/blob.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::format {

// Whether a member is so small that its first read, of however little, checks all of it.
bool IsCheckedAtOnce(const Blob& archive, const ZipMember& member);

// The check of one stored member. Thread-safe. Offsets count within the member.
class MemberChecksum {
 public:
  // The sum may go as far as `paid_bytes` before any read.
  MemberChecksum(const ZipMember& member, int64_t paid_bytes)
      : member_(member), crc_(member), paid_bytes_(paid_bytes) {}

  // Returns how far the sum has come.
  int64_t position() const;

  // Counts a read. If its bytes are the next of the sum, they need not be read again.
  void NoteRead(int64_t offset, std::span<const std::byte> bytes) const;
  void NoteRead(int64_t bytes) const;

  // Whether Settle would read from the archive, after a read of so many bytes.
  bool IsDueAfter(int64_t bytes) const;

  // Sums what has been paid for. Fails if the member is known to be damaged.
  absl::Status Settle(const Blob& archive) const;

 private:
  // Returns the range that is worth summing now, if any, with `more_bytes` paid for.
  ByteRange Due(int64_t more_bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ZipMember member_;
  mutable Mutex mutex_;
  mutable RunningCrc crc_ ABSL_GUARDED_BY(mutex_);
  mutable int64_t paid_bytes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::format
