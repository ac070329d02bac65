// Blobs across a network, where a read costs a round trip, and so many must be under way at once.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "server/blob.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice::server {

// The bytes to ask for of a file whose size may be unknown. It may turn out to have fewer.
struct Portion {
  static Portion Of(ElementRange range) { return {range.begin, range.size()}; }
  static Portion First(int64_t bytes) { return {0, bytes}; }
  static Portion Last(int64_t bytes) { return {-bytes, bytes}; }

  int64_t offset = 0;  // If it is negative, it counts from the end.
  int64_t bytes = 1;
};

// A request that is under way, for one thread at a time. Destroying it cancels it.
class Fetch {
 public:
  virtual ~Fetch() = default;

  virtual bool IsDone() const = 0;

  // Returns a RemoteBlob that holds the bytes, or null if StartOpen has found no such file. It
  // gives up when the thread's StopScope does, and may be called again.
  virtual absl::StatusOr<BlobPointer> Await() = 0;
};

// Its reads fail once the file has been replaced.
class RemoteBlob : public Blob {
 public:
  // `range` is not empty, and lies within the blob.
  virtual std::unique_ptr<Fetch> StartFetch(ElementRange range) const = 0;

  // Returns those bytes if they came with this object, and otherwise none.
  virtual std::span<const std::byte> Held(ElementRange range) const = 0;

  // Returns a time by which this state had surely been written, or the infinite future.
  virtual absl::Time written_by() const = 0;

  const RemoteBlob* AsRemote() const final { return this; }
  bool is_far() const final { return true; }
  absl::StatusOr<std::span<const std::byte>> Map() const final {
    return std::span<const std::byte>();
  }
  void Prefetch(int64_t /*offset*/, int64_t /*bytes*/) const final {}
  absl::Status Verify() const final { return absl::OkStatus(); }
  bool IsWarm() const final { return false; }
  void NoteWait() const final {}
  const void* open_file() const final { return nullptr; }
};

class RemoteFiles : public BlobFinder {
 public:
  virtual std::unique_ptr<Fetch> StartOpen(const std::string& path, Portion portion) const = 0;

  const RemoteFiles* AsRemote() const final { return this; }
  bool is_far() const final { return true; }
  bool is_local() const final { return false; }
  absl::StatusOr<BlobPointer> Open(const std::string& path) const final {
    return StartOpen(path, {})->Await();
  }
  std::string FingerprintOf(const std::string& /*path*/) const final { return ""; }
};

// Ranges that are at most this far apart share a request, as long as that stays within the second.
inline constexpr int64_t kMaxJoinedGapBytes = int64_t{32} << 10U;
inline constexpr int64_t kMaxJoinedBytes = int64_t{4} << 20U;

struct WantedRange {
  const RemoteBlob* blob;
  ElementRange range;
  std::shared_ptr<Fetch> fetch;
};

// Gives each a fetch, and joins those that lie close, in whatever order they are listed.
void StartFetches(std::span<WantedRange> wanted);

}  // namespace tensorslice::server
