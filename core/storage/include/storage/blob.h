// Files as every reader sees them, whether they lie on a disk, across a network or in an archive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "storage/pending.h"

namespace tensorslice {

// Bytes [begin, end) of a file or of a decoded chunk.
struct ByteRange {
  int64_t size() const { return end - begin; }
  bool Contains(ByteRange other) const { return begin <= other.begin && other.end <= end; }
  ByteRange ShiftedBy(int64_t bytes) const { return {begin + bytes, end + bytes}; }
  bool operator==(const ByteRange&) const = default;

  int64_t begin = 0;
  int64_t end = 0;
};

// The bytes to ask for of a file whose size may be unknown. The file may turn out to have fewer.
struct Portion {
  static Portion Of(ByteRange range) { return {range.begin, range.size()}; }
  static Portion First(int64_t bytes) { return {0, bytes}; }
  static Portion Last(int64_t bytes) { return {-bytes, bytes}; }

  int64_t offset = 0;  // A negative offset counts from the end.
  int64_t bytes = 1;
};

// A range of a file, in memory that lasts as long as any copy of `owner`.
struct FetchedBytes {
  // `part` lies within `range`.
  FetchedBytes Narrowed(ByteRange part) const {
    return {part, data + (part.begin - range.begin), owner};
  }
  std::span<const std::byte> bytes() const { return {data, static_cast<size_t>(range.size())}; }

  ByteRange range;
  const std::byte* data = nullptr;
  std::shared_ptr<const void> owner;
};

// One state of one file. Thread-safe. Calls may block, until the thread's StopScope ends.
class Blob {
 public:
  struct Description {
    std::string path;  // Errors name the blob by this.
    int64_t size = 0;
    std::string version;      // Clients see this, and replicas agree on it.
    std::string fingerprint;  // Within this process, blobs that share it have the same bytes.

    // Whether the file could change unseen, so that no later blob of it has this fingerprint.
    bool is_fleeting = false;

    // When the file came to its place or last changed, by a clock that no writer sets, if known.
    absl::Time arrived_at = absl::InfinitePast();
  };

  virtual ~Blob() = default;

  virtual const Description& description() const = 0;

  virtual absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const = 0;

  // Asks for a range, which is not empty. The blob must outlive the request. By default, the range
  // is read when it is awaited.
  virtual PendingPointer<FetchedBytes> StartFetch(ByteRange range) const;

  // Says that a few bytes will be read at each of `offsets`, and may wait for them all at once.
  virtual void Anticipate(std::span<const int64_t> /*offsets*/) const {}

  // Returns all the bytes, for as long as the blob lives, or none if the file cannot be mapped.
  virtual absl::StatusOr<std::span<const std::byte>> Map() const {
    return std::span<const std::byte>();
  }

  // Starts bringing mapped bytes into memory, and does not wait for them. The blob then counts as
  // cold for a while.
  virtual void Prefetch(ByteRange /*range*/) const {}

  // Says that so many bytes have been read through the mapping.
  virtual void NoteMappedRead(int64_t /*bytes*/) const {}

  // Guesses whether reading so many mapped bytes, and Verify, would wait for no disk.
  virtual bool IsWarm(int64_t /*bytes*/) const { return false; }

  // Fails if the bytes that were read may be wrong, as when the file has changed since it was
  // opened. Losing its name is no change.
  virtual absl::Status Verify() const { return absl::OkStatus(); }

  // Does what Verify does, and also fails unless the file has been seen in this state at or after
  // `time`. Bytes from a cache prove nothing of the kind, so this may take a round trip.
  virtual absl::Status ConfirmSince(absl::Time /*time*/) const { return Verify(); }

  // Returns a time by which this state had surely been written, or the infinite future.
  virtual absl::Time written_by() const { return absl::InfiniteFuture(); }

  // Whether another process holds a lock that says that it is writing the file.
  virtual bool IsLockedByWriter() const { return false; }

  // Whether reads wait for a network.
  virtual bool is_far() const { return false; }

  // Whether going back costs far more than going on, as in a compressed stream.
  virtual bool is_sequential() const { return false; }

  // Identifies the descriptor that the blob keeps open, or is null.
  virtual const void* open_file() const { return nullptr; }
};

using BlobPointer = std::shared_ptr<const Blob>;

// The files below one folder, such as the chunks of an array. Thread-safe; calls may
// block. A `path` is plain and relative.
class BlobFinder {
 public:
  virtual ~BlobFinder() = default;

  // The answer is null only if there is no such file. Across a network, `portion` comes along, and
  // then costs no request of its own. The finder must outlive the request.
  virtual PendingPointer<BlobPointer> StartOpen(const std::string& path, Portion portion) const = 0;

  // Returns the fingerprint that the file's blob would have, at less cost, or else an empty text.
  virtual std::string FingerprintOf(const std::string& /*path*/) const { return ""; }

  // Tells this folder from every other of every mount, even if their files are links to each other.
  virtual std::string location() const = 0;

  // Fails unless the metadata that the finder was made for has held at or after `time`, and for all
  // the files that it has opened.
  virtual absl::Status ConfirmSince(absl::Time time) const = 0;

  virtual bool can_change() const = 0;  // Whether a file can change while ConfirmSince passes.
  virtual bool is_local() const { return false; }  // Whether FingerprintOf is unlikely to block.

  // Both are as for a Blob.
  virtual bool is_far() const { return false; }
  virtual const void* open_file() const { return nullptr; }
};

// Whether trying again might mend the error, although the file stays as it is.
bool IsPassing(const absl::Status& error);

// Returns a short text that stands for `facts` in a version. Changing it would make replicas of two
// releases disagree.
std::string Digest(std::span<const std::byte> facts);

}  // namespace tensorslice
