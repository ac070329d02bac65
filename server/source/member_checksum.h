// A zip member has one checksum, for all of its bytes. NumPy and Python's zipfile read a member
// whole, and so always notice damage. A slice of a large member must not cost that much, so a
// stored member is summed as far as reads have paid for: each read moves the sum on by as many
// bytes as it took. A whole read, in any order and in any number of calls, therefore ends with the
// verdict.
#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>

#include "format/inflater.h"
#include "server/blob.h"

namespace tensorslice::server {

// Whether a member is so small that its first read, of however little, checks all of it.
bool IsCheckedAtOnce(const Blob& archive, const format::ZipMember& member);

// The check of one stored member. It is thread-safe.
class MemberChecksum {
 public:
  // A whole read takes `useful_bytes` of the member.
  MemberChecksum(const Blob& archive, const format::ZipMember& member, int64_t useful_bytes);

  // Returns the one that all readers of this state of the archive share.
  static absl::StatusOr<std::shared_ptr<const MemberChecksum>> Shared(
      const Blob& archive, const format::ZipMember& member, int64_t useful_bytes, Cache& cache);

  // Whether NoteRead would read from the archive.
  bool IsDueAfter(int64_t bytes) const;

  // Call it after reading `bytes` of the member. Fails if the member is known to be damaged.
  absl::Status NoteRead(const Blob& archive, int64_t bytes, const std::stop_token& stop) const;

 private:
  const format::ZipMember member_;
  mutable Mutex mutex_;
  mutable format::RunningCrc crc_ ABSL_GUARDED_BY(mutex_);
  mutable int64_t paid_bytes_ ABSL_GUARDED_BY(mutex_);  // The sum may go this far.
};

}  // namespace tensorslice::server
