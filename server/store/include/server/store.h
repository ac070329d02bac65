// A directory of ordinary .npy and .safetensors files, served by name. The directory is the only
// state, so any number of servers may share it. docs/store.md has the naming rules and the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/source.h"
#include "tensorslice/catalog.h"

namespace tensorslice::server {

inline constexpr size_t kMaxNameBytes = 1024;
inline constexpr int32_t kMaxPageSize = 1000;

enum class ReadMode : uint8_t { kMap, kPread };

// Whether a listing reports the files that are in no format of ours.
enum class Skipped : uint8_t { kLeaveOut, kInclude };

struct StoreOptions {
  std::filesystem::path directory;
  bool writable = false;
  bool follow_outside_links = false;
  ReadMode read_mode = ReadMode::kMap;
  std::optional<int64_t> quota_bytes;         // For all uploads together, finished or not.
  int64_t window_bytes = int64_t{16} << 20U;  // Of a Fortran-order result, computed at a time.
  bool immutable = false;  // The operator's word that only uploads ever change a file.
};

// An upload under way. Nobody sees it before Commit, and destroying it earlier leaves nothing
// behind. One thread at a time.
class Upload {
 public:
  virtual ~Upload() = default;

  // The tensor's next row-major, little-endian bytes. Fails on more than its size.
  virtual absl::Status Append(std::span<const std::span<const std::byte>> pieces) = 0;
  absl::Status Append(std::span<const std::byte> bytes) { return Append(std::span(&bytes, 1)); }

  // Makes the tensor durable and then visible, atomically. Fails if bytes are missing.
  virtual absl::StatusOr<TensorInfo> Commit() = 0;
};

// Thread-safe. Every call but IsWarm may block on the file system.
class Store {
 public:
  static absl::StatusOr<std::unique_ptr<Store>> Make(const StoreOptions& options);
  ~Store();

  // Fails if `version` is not empty and is not the tensor's.
  absl::StatusOr<std::shared_ptr<const Source>> Open(std::string_view name,
                                                     std::string_view version);

  // Whether Open should find all it needs in memory: the name was opened moments ago, on a local
  // file system, and its file has not changed. It only advises, and Open checks everything anew.
  bool IsWarm(const std::string& name);

  absl::StatusOr<TensorInfo> Info(std::string_view name);
  absl::StatusOr<Listing> List(const ListQuery& query, Skipped skipped = Skipped::kLeaveOut);

  // Refuses at once whatever it can already tell will fail. The store must outlive the upload.
  absl::StatusOr<std::unique_ptr<Upload>> BeginUpload(std::string_view name, const TensorSpec& spec,
                                                      const UploadOptions& options);

  // Removes an upload. Fails if `if_version` is not empty and is not the tensor's.
  absl::Status Delete(std::string_view name, std::string_view if_version);

 private:
  struct Parts;
  explicit Store(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace tensorslice::server
