#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "io/file.h"
#include "io/file_state.h"
#include "io/mapping.h"
#include "storage/blob.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice {

enum class ReadMode : uint8_t { kMap, kPread };

// Who agrees on a file's version.
enum class Versioning : uint8_t {
  kNone,      // The file has none, since no client sees it: a chunk, or a spooled input.
  kOnVolume,  // All servers that mount its volume do.
  kOfCopies,  // All that hold a copy of it do.
};

// A regular file of this machine's file systems, which it keeps open.
class FileBlob final : public Blob {
 public:
  static absl::StatusOr<std::shared_ptr<const FileBlob>> Make(io::File file, ReadMode mode,
                                                              Versioning versioning);

  // Whether a new blob of a file with this status would be the same.
  bool HasStatus(const io::FileStatus& status) const;

  const io::FileStatus& status() const { return status_; }
  bool is_local() const { return volume_ == io::VolumeKind::kLocal; }

  const Description& description() const override { return description_; }
  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    return file_.ReadAt(offset, out);
  }
  absl::StatusOr<std::span<const std::byte>> Map() const override;
  void Prefetch(ByteRange range) const override;
  bool IsWarm(int64_t bytes) const override;
  absl::Status Verify() const override;
  bool IsLockedByWriter() const override;
  const void* open_file() const override { return this; }

 private:
  using Clock = std::chrono::steady_clock;

  FileBlob(io::File file, const io::FileStatus& status, ReadMode mode)
      : file_(std::move(file)), status_(status), volume_(file_.Volume()), mode_(mode) {}

  // Whether a page of the mapping was lost, so that it now holds zeros.
  bool HasFaulted() const;

  const io::File file_;
  const io::FileStatus status_;
  const bool had_settled_ = io::HasSettled(status_);
  const io::VolumeKind volume_;
  const ReadMode mode_;
  Description description_;
  std::string samples_;  // A digest of a few pages, unless the file has no version.
  mutable std::atomic<Clock::time_point> cold_until_;
  mutable Mutex mutex_;
  mutable std::unique_ptr<io::Mapping> mapping_ ABSL_GUARDED_BY(mutex_);
};

// Fails unless the status is that of a regular file.
absl::Status CheckRegular(const io::FileStatus& status, const std::string& path);

}  // namespace tensorslice
