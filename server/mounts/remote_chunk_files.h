#pragma once

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "remote/object_store.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

// The objects that hold one array's chunks, as one call sees them.
//
// A chunk belongs to the metadata if that still held after the chunk had been written. A bucket
// tells when that was, so there a check that runs beside the first chunks usually settles it, and
// costs no round trip of its own.
class RemoteChunkFiles final : public BlobFinder {
 public:
  RemoteChunkFiles(const remote::ObjectStore& store, std::string folder, BlobPointer metadata)
      : store_(store), folder_(std::move(folder)), metadata_(std::move(metadata)) {}

  PendingPointer<BlobPointer> StartOpen(const std::string& path, Portion portion) const override {
    if (const MutexLock lock(mutex_); std::exchange(wants_early_check_, false))
      early_check_ = metadata_->StartFetch({0, 1});
    return Converted<BlobPointer>(
        store_.StartOpen(folder_ + path, portion),
        [this, path](const BlobPointer& blob) { return NoteState(folder_ + path, blob); });
  }

  absl::Status ConfirmSince(absl::Time time) const override {
    MutexLock lock(mutex_);
    const PendingPointer<FetchedBytes> early_check = std::move(early_check_);
    time = std::max(time, written_by_);
    lock.Unlock();
    if (early_check != nullptr) TS_RETURN_IF_ERROR(early_check->Await().status());
    return metadata_->ConfirmSince(time);
  }

  std::string location() const override { return absl::StrFormat("%p %s", &store_, folder_); }
  bool can_change() const override { return !store_.is_immutable(); }
  bool is_far() const override { return true; }

 private:
  // Returns `blob`, unless the file has been seen in another state, as by an earlier band.
  absl::StatusOr<BlobPointer> NoteState(const std::string& path, const BlobPointer& blob) const {
    constexpr size_t kMaxFiles = 4096;
    const std::string version = blob != nullptr ? blob->description().version : "";
    const MutexLock lock(mutex_);
    // Nothing tells when a missing file went.
    written_by_ =
        blob != nullptr ? std::max(written_by_, blob->written_by()) : absl::InfiniteFuture();
    if (versions_.size() == kMaxFiles) versions_.clear();
    if (versions_.try_emplace(path, version).first->second == version) return blob;
    return Error(ErrorReason::kSourceChanged, "%s was replaced while it was being read",
                 Quote(path));
  }

  const remote::ObjectStore& store_;
  const std::string folder_;
  const BlobPointer metadata_;
  mutable Mutex mutex_;
  mutable bool wants_early_check_ ABSL_GUARDED_BY(mutex_) = can_change() && store_.can_list();
  mutable PendingPointer<FetchedBytes> early_check_ ABSL_GUARDED_BY(mutex_);
  mutable std::unordered_map<std::string, std::string> versions_ ABSL_GUARDED_BY(mutex_);
  // By this time, all the files were as they have been seen.
  mutable absl::Time written_by_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace tensorslice::server
