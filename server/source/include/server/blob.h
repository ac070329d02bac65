#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "format/header_source.h"
#include "server/cache.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

class RemoteBlob;
class RemoteFiles;

// One state of one file, wherever it lies. It is thread-safe, and its calls may block.
class Blob {
 public:
  struct Description {
    std::string path;  // Errors name the blob by this.
    int64_t size = 0;
    std::string version;      // Clients see this, and replicas agree on it.
    std::string fingerprint;  // Within this process, blobs that share it have the same bytes.
  };

  virtual ~Blob() = default;

  virtual const Description& description() const = 0;

  // If that takes long, it gives up soon after `stop`.
  virtual absl::Status ReadAt(int64_t offset, std::span<std::byte> out,
                              const std::stop_token& stop) const = 0;

  // Returns all the bytes, for as long as the blob lives, or none if they must be read with ReadAt.
  virtual absl::StatusOr<std::span<const std::byte>> Map() const = 0;

  // Starts bringing mapped bytes into memory, and does not wait for them.
  virtual void Prefetch(int64_t offset, int64_t bytes) const = 0;

  // Fails if the bytes may have changed since the blob was opened. Losing its name is no change.
  virtual absl::Status Verify() const = 0;

  // Does what Verify does, and also fails unless the file has been seen in this state at or after
  // `time`. Bytes from a cache prove nothing of the kind, so this may take a round trip.
  virtual absl::Status ConfirmSince(absl::Time /*time*/) const { return Verify(); }

  // Guesses whether the blob is in this machine's memory: no reader has called NoteWait of late.
  virtual bool IsWarm() const = 0;
  virtual void NoteWait() const = 0;

  // Identifies the file that it keeps open.
  virtual const void* open_file() const { return this; }

  // Whether another process holds a lock that says that it is writing the file.
  virtual bool IsLockedByWriter() const { return false; }

  // Whether its reads wait for a network. The second returns null unless the blob is one.
  virtual bool is_far() const { return false; }
  virtual const RemoteBlob* AsRemote() const { return nullptr; }

  // Says that a few bytes will be read at each of `offsets`. It may wait for them all at once.
  virtual void Anticipate(std::span<const int64_t> /*offsets*/) const {}
};

using BlobPointer = std::shared_ptr<const Blob>;

// The files below one folder, such as the chunks of an array. It is thread-safe, its calls may
// block. A `path` is plain and relative.
class BlobFinder {
 public:
  virtual ~BlobFinder() = default;

  // Returns null only if there is no such file.
  virtual absl::StatusOr<BlobPointer> Open(const std::string& path) const = 0;

  // Returns the fingerprint that Open's blob would have, at less cost, or else an empty text.
  virtual std::string FingerprintOf(const std::string& path) const = 0;

  // Tells this folder from every other of every mount, even if their files are links to each other.
  virtual std::string location() const = 0;

  // Fails unless the metadata that it was made for has held at or after `time`, and for all the
  // files that it has opened.
  virtual absl::Status ConfirmSince(absl::Time time) const = 0;

  // Identifies the file that it keeps open, or is null.
  virtual const void* open_file() const { return nullptr; }

  virtual bool is_local() const = 0;    // Whether FingerprintOf is unlikely to block.
  virtual bool can_change() const = 0;  // Whether a file can change while ConfirmSince passes.

  // These are as for a Blob.
  virtual bool is_far() const { return false; }
  virtual const RemoteFiles* AsRemote() const { return nullptr; }
};

// Returns what `parse` makes of the blob, which must not have changed meanwhile. It is parsed once,
// however many callers ask, and kept under `key`. What is wrong within the file is kept too, and
// comes with its path. A failure to read it, or to get memory, is not.
template <typename T>
absl::StatusOr<std::shared_ptr<const T>> ParseOnce(
    Cache& cache, const std::string& key, const Blob& blob,
    absl::FunctionRef<absl::StatusOr<T>(const format::HeaderSource&)> parse);

// Calls `use` with the blob as parsers see it. Fails if any read or reservation did, whatever `use`
// made of that, or if the blob has changed.
absl::Status Inspect(const Blob& blob, const Cache::Reserve& reserve,
                     absl::FunctionRef<void(const format::HeaderSource&)> use);

// Whether trying again might mend the error, although the file stays as it is.
bool IsPassing(const absl::Status& error);

// Returns a short text that stands for `facts` in a version. Changing it would make replicas of two
// releases disagree.
std::string Digest(std::span<const std::byte> facts);

// A source reads a blob that it cannot map through this much memory at most.
inline constexpr int64_t kMaxReadScratchBytes = int64_t{2} << 20U;

template <typename T>
absl::StatusOr<std::shared_ptr<const T>> ParseOnce(
    Cache& cache, const std::string& key, const Blob& blob,
    absl::FunctionRef<absl::StatusOr<T>(const format::HeaderSource&)> parse) {
  struct Parsed {
    std::string fingerprint;
    absl::StatusOr<T> value;
  };
  const Blob::Description& file = blob.description();
  const auto is_current = [&](const Parsed& kept) { return kept.fingerprint == file.fingerprint; };
  const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Parsed> {
    Parsed parsed{file.fingerprint, absl::UnknownError("")};
    TS_RETURN_IF_ERROR(
        Inspect(blob, reserve, [&](const auto& source) { parsed.value = parse(source); }));
    if (IsPassing(parsed.value.status()))
      return WithContext(parsed.value.status(), Quote(file.path));
    return parsed;
  };
  TS_ASSIGN_OR_RETURN(const auto parsed, cache.Get<Parsed>(key, is_current, make));
  if (!parsed->value.ok()) return WithContext(parsed->value.status(), Quote(file.path));
  return std::shared_ptr<const T>(parsed, &*parsed->value);
}

}  // namespace tensorslice::server
