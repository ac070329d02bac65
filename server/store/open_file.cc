#include "open_file.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "format/npy.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "upload_format.h"

namespace tensorslice::server {
namespace {

// A file with very many keys counts as several, which bounds the memory of parsed headers.
constexpr int64_t kKeysPerWeight = 4096;

// How long after a reader had to wait for a page its file counts as cold.
constexpr std::chrono::seconds kColdTime{10};

// Most descriptors are left for connections.
int64_t MaxCachedFiles() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(std::clamp<rlim_t>(limit.rlim_cur / 8, 1, 256));
}

// Any file can be named as a shard, so one path may be parsed in two ways.
std::string CacheKey(const std::string& path, FileKind kind) {
  return static_cast<char>(kind) + path;
}

absl::Status NotRegular(const std::string& path) {
  return Error(ErrorReason::kDamagedFile, "%s is a pipe, socket or device, not a regular file",
               Quote(path));
}

absl::StatusOr<FileContents> Parse(const format::HeaderSource& file, FileKind kind) {
  FileContents contents;
  if (kind == FileKind::kNpy) {
    TS_ASSIGN_OR_RETURN(contents.tensors[""], format::ParseNpy(file));
  } else if (kind == FileKind::kUpload) {
    TS_ASSIGN_OR_RETURN(UploadHeader upload, ParseUpload(file));
    contents.tensors[""] = std::move(upload.tensor);
    contents.upload_id = std::move(upload.id);
  } else if (kind == FileKind::kSafetensors) {
    TS_ASSIGN_OR_RETURN(format::SafetensorsHeader header, format::ParseSafetensors(file));
    contents.tensors = std::move(header.tensors);
  } else {
    TS_ASSIGN_OR_RETURN(contents.shard_of, format::ParseShardIndex(file));
    for (auto& [key, shard] : contents.shard_of) {
      shard = std::filesystem::path(shard).lexically_normal();
      contents.shards.insert(shard);
    }
  }
  return contents;
}

// The two kinds of version below must never change, or replicas of two releases would disagree.
std::string Digest(std::span<const std::byte> bytes) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a.
  for (const std::byte byte : bytes)
    hash = (hash ^ std::to_integer<uint64_t>(byte)) * 0x100000001b3;
  return absl::StrFormat("%016x", hash);
}

// What every machine that mounts the volume sees alike. FUSE daemons make up inode numbers, each
// its own.
std::string VersionOnVolume(const io::FileStatus& status, io::VolumeKind volume) {
  const bool on_fuse = volume == io::VolumeKind::kFuse;
  const std::array<int64_t, 4> attributes = {status.st_size, status.st_mtim.tv_sec,
                                             status.st_mtim.tv_nsec,
                                             on_fuse ? 0 : static_cast<int64_t>(status.st_ino)};
  return Digest(std::as_bytes(std::span(attributes)));
}

// What every copy has alike. The samples tell most releases of a data set apart, even if their
// shapes agree.
absl::StatusOr<std::string> VersionOfCopies(const format::HeaderSource& file) {
  const int64_t sample_bytes = std::min<int64_t>(file.size(), 4096);
  const int64_t last = file.size() - sample_bytes;
  std::string facts = std::to_string(file.size());
  for (const int64_t offset : {int64_t{0}, last / 2, last}) {
    TS_ASSIGN_OR_RETURN(const std::string sample, file.Read(offset, sample_bytes));
    facts += sample;
  }
  return Digest(std::as_bytes(std::span(facts)));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const OpenFile>> OpenFile::Make(io::File file, FileKind kind,
                                                               bool immutable) {
  TS_ASSIGN_OR_RETURN(const io::FileStatus status, file.Stat());
  if (!S_ISREG(status.st_mode)) return NotRegular(file.name());
  std::shared_ptr<OpenFile> opened(new OpenFile(std::move(file), status));

  absl::Status read_status;
  const format::HeaderSource header(status.st_size, [&](int64_t offset, std::span<std::byte> out) {
    return read_status = opened->file_.ReadAt(offset, out);
  });
  opened->contents_ = Parse(header, kind);
  TS_RETURN_IF_ERROR(read_status);
  TS_RETURN_IF_ERROR(opened->Verify());

  if (!opened->contents_.ok()) {
    opened->contents_ = WithContext(opened->contents_.status(), Quote(opened->file_.name()));
  } else if (!opened->contents_->upload_id.empty()) {
    opened->version_ = opened->contents_->upload_id;
  } else if (immutable) {
    TS_ASSIGN_OR_RETURN(opened->version_, VersionOfCopies(header));
  } else {
    opened->version_ = VersionOnVolume(status, opened->volume_);
  }
  return opened;
}

absl::StatusOr<std::span<const std::byte>> OpenFile::Map() const {
  const std::lock_guard lock(mutex_);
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

bool OpenFile::IsWarm() const {
  return volume_ == io::VolumeKind::kLocal && Clock::now() >= cold_until_.load();
}

void OpenFile::NoteWait() const { cold_until_ = Clock::now() + kColdTime; }

bool OpenFile::faulted() const {
  const std::lock_guard lock(mutex_);
  return mapping_ != nullptr && mapping_->faulted();
}

absl::Status OpenFile::Verify() const {
  TS_ASSIGN_OR_RETURN(const io::FileStatus now, file_.Stat());
  const char* change = nullptr;
  if (now.st_size < status_.st_size) {
    change = "was truncated";
  } else if (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
             now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec) {
    change = "was modified";
  } else if (faulted()) {
    change = "was truncated, or its storage failed,";
  } else {
    return absl::OkStatus();
  }
  return Error(ErrorReason::kSourceChanged,
               "%s %s while it was being read; only renaming a new file over it is safe",
               Quote(file_.name()), change);
}

OpenFiles::OpenFiles(const Tree& tree, bool immutable)
    : tree_(tree), immutable_(immutable), cache_(MaxCachedFiles()) {}

absl::StatusOr<std::shared_ptr<const OpenFile>> OpenFiles::Get(const Directory& parent,
                                                               const std::string& child,
                                                               io::FileStatus entry,
                                                               FileKind kind) {
  if (S_ISLNK(entry.st_mode)) {
    TS_ASSIGN_OR_RETURN(entry, tree_.ExamineTarget(parent, child));
  }
  if (S_ISDIR(entry.st_mode)) return nullptr;
  const std::string path = parent.path() + child;
  if (!S_ISREG(entry.st_mode)) return NotRegular(path);

  const std::string key = CacheKey(path, kind);
  std::shared_ptr<const OpenFile> opened = cache_.Find(key);
  if (opened != nullptr && SameState(opened->status(), entry) && !opened->faulted()) return opened;

  TS_ASSIGN_OR_RETURN(io::File file, tree_.Open(parent, child));
  TS_ASSIGN_OR_RETURN(opened, OpenFile::Make(std::move(file), kind, immutable_));
  const auto& contents = opened->contents();
  const int64_t keys = contents.ok() ? contents->tensors.size() + contents->shard_of.size() : 0;
  cache_.Put(key, opened, 1 + keys / kKeysPerWeight);
  return opened;
}

void OpenFiles::Forget(const std::string& path, FileKind kind) {
  cache_.Erase(CacheKey(path, kind));
}

}  // namespace tensorslice::server
