#include "storage/file_blob.h"

#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "io/file_state.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {
namespace {

// Changing either kind of version below would make replicas of two releases disagree.

// The samples tell most releases of a data set apart, even if their shapes agree.
absl::StatusOr<std::string> DigestOfSamples(const io::File& file, int64_t size) {
  std::string sample(std::min<int64_t>(size, 4096), '\0');
  const int64_t last = size - std::ssize(sample);
  std::string facts = std::to_string(size);
  for (const int64_t offset : {int64_t{0}, last / 2, last}) {
    TS_RETURN_IF_ERROR(file.ReadAt(offset, std::as_writable_bytes(std::span(sample))));
    facts += sample;
  }
  return Digest(std::as_bytes(std::span(facts)));
}

// Every machine that mounts the volume sees these facts alike. FUSE daemons make up inode numbers,
// each its own. A writer can restore the time, hence the samples. The time of the last change of
// status would not do, since chmod and a new link move it too.
std::string VersionOnVolume(const io::FileStatus& status, io::VolumeKind volume,
                            const std::string& samples) {
  const std::string facts = absl::StrFormat(
      "%d %d %d %d %s", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
      volume == io::VolumeKind::kFuse ? 0 : status.st_ino, samples);
  return Digest(std::as_bytes(std::span(facts)));
}

}  // namespace

absl::Status CheckRegular(const io::FileStatus& status, const std::string& path) {
  if (S_ISREG(status.st_mode)) return absl::OkStatus();
  return Error(ErrorReason::kDamagedFile, "%s is a pipe, socket or device, not a regular file",
               Quote(path));
}

absl::StatusOr<std::shared_ptr<const FileBlob>> FileBlob::Make(io::File file, ReadMode mode,
                                                               Versioning versioning) {
  TS_ASSIGN_OR_RETURN(const io::FileStatus status, file.Stat());
  TS_RETURN_IF_ERROR(CheckRegular(status, file.name()));
  std::shared_ptr<FileBlob> blob(new FileBlob(std::move(file), status, mode));
  blob->description_ = {
      blob->file_.name(),        status.st_size,      "",
      io::FingerprintOf(status), !blob->had_settled_, absl::TimeFromTimespec(status.st_ctim)};
  if (versioning == Versioning::kNone) return blob;
  TS_ASSIGN_OR_RETURN(blob->samples_, DigestOfSamples(blob->file_, status.st_size));
  blob->description_.version = versioning == Versioning::kOfCopies
                                   ? blob->samples_
                                   : VersionOnVolume(status, blob->volume_, blob->samples_);
  return blob;
}

bool FileBlob::HasStatus(const io::FileStatus& status) const {
  // A file that was opened just after a change may have changed again unseen.
  return io::SameState(status_, status) && !HasFaulted() &&
         (had_settled_ || !io::HasSettled(status));
}

absl::StatusOr<std::span<const std::byte>> FileBlob::Map() const {
  if (mode_ == ReadMode::kPread || status_.st_size == 0) return std::span<const std::byte>();
  const MutexLock lock(mutex_);
  if (mapping_ == nullptr) {
    auto mapping = io::Mapping::Make(file_, status_.st_size);
    if (!mapping.ok()) {
      return Error(DetailsOf(mapping.status()).reason, "%s; --read-mode pread maps nothing",
                   mapping.status().message());
    }
    mapping_ = *std::move(mapping);
    mapping_->DisableReadAhead();
  }
  return mapping_->bytes();
}

absl::Status FileBlob::Verify() const {
  TS_ASSIGN_OR_RETURN(const io::FileStatus now, file_.Stat());
  bool looks_same = io::SameSizeAndTime(now, status_);
  if (looks_same && !samples_.empty() && !io::SameState(now, status_)) {
    TS_ASSIGN_OR_RETURN(const std::string samples, DigestOfSamples(file_, status_.st_size));
    looks_same = samples == samples_;
  }
  if (looks_same && !HasFaulted()) return absl::OkStatus();
  const char* change = now.st_size < status_.st_size ? "was truncated" : "was modified";
  return Error(ErrorReason::kSourceChanged,
               "%s %s while it was being read; only renaming a new file over it is safe",
               Quote(file_.name()), looks_same ? "was truncated, or its storage failed," : change);
}

// libhdf5's writers take such a lock.
bool FileBlob::IsLockedByWriter() const {
  if (flock(file_.descriptor(), LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  flock(file_.descriptor(), LOCK_UN);
  return false;
}

bool FileBlob::IsWarm(int64_t /*bytes*/) const {
  return is_local() && Clock::now() >= cold_until_.load() && !HasFaulted();
}

void FileBlob::Prefetch(ByteRange range) const {
  cold_until_ = Clock::now() + std::chrono::seconds(10);
  file_.Prefetch(range.begin, range.size());
}

bool FileBlob::HasFaulted() const {
  const MutexLock lock(mutex_);
  return mapping_ != nullptr && mapping_->faulted();
}

}  // namespace tensorslice
