// Files of tensors, open and parsed, and the cache that spares each call that work.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "expiring_cache.h"
#include "format/safetensors.h"
#include "io/file.h"
#include "io/mapping.h"
#include "names.h"
#include "tree.h"

namespace tensorslice::server {

struct FileContents {
  // A file of a kind without keys has one tensor, whose key is empty.
  format::ByKey<absl::StatusOr<format::StoredTensor>> tensors;
  std::string upload_id;  // Empty unless an upload made the file.

  // Of an index: the shard of each key, and all of them, as normal paths from the index's
  // directory.
  format::ByKey<std::string> shard_of;
  std::set<std::string, std::less<>> shards;
};

// One state of one file. Thread-safe.
class OpenFile {
 public:
  // Fails only if the file cannot be read. What is wrong within it shows in contents().
  static absl::StatusOr<std::shared_ptr<const OpenFile>> Make(io::File file, FileKind kind,
                                                              bool immutable);

  const io::File& file() const { return file_; }
  const io::FileStatus& status() const { return status_; }
  const absl::StatusOr<FileContents>& contents() const { return contents_; }
  const std::string& version() const { return version_; }

  // The whole file, which is mapped by the first call.
  absl::StatusOr<std::span<const std::byte>> Map() const;

  // Whether the file is on this machine, and no reader has had to wait for it of late.
  bool IsWarm() const;
  void NoteWait() const;

  // Whether a page of the mapping was lost, so that it now holds zeros.
  bool faulted() const;

  // Fails if the file's bytes may have changed since it was opened. Losing its name is no change.
  absl::Status Verify() const;

 private:
  using Clock = std::chrono::steady_clock;

  OpenFile(io::File file, const io::FileStatus& status)
      : file_(std::move(file)), status_(status), volume_(file_.Volume()) {}

  io::File file_;
  io::FileStatus status_;
  io::VolumeKind volume_;
  absl::StatusOr<FileContents> contents_;
  std::string version_;

  mutable std::atomic<Clock::time_point> cold_until_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<io::Mapping> mapping_;
};

// Thread-safe.
class OpenFiles {
 public:
  OpenFiles(const Tree& tree, bool immutable);

  // The present state of the entry `child`, which Examine has just described as `entry`. Null if it
  // is a directory.
  absl::StatusOr<std::shared_ptr<const OpenFile>> Get(const Directory& parent,
                                                      const std::string& child,
                                                      io::FileStatus entry, FileKind kind);

  // Closes a file that was just unlinked as soon as no call reads it, which frees its space.
  void Forget(const std::string& path, FileKind kind);

 private:
  const Tree& tree_;
  const bool immutable_;
  ExpiringCache<OpenFile> cache_;
};

}  // namespace tensorslice::server
