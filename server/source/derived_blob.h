#pragma once

#include <utility>

#include "server/blob.h"

namespace tensorslice::server {

// A blob whose bytes come from another. By default they cannot be mapped.
class DerivedBlob : public Blob {
 public:
  const Description& description() const final { return description_; }
  absl::StatusOr<std::span<const std::byte>> Map() const override {
    return std::span<const std::byte>();
  }
  void Prefetch(int64_t /*offset*/, int64_t /*bytes*/) const override {}
  absl::Status Verify() const final { return base_->Verify(); }
  absl::Status ConfirmSince(absl::Time time) const final { return base_->ConfirmSince(time); }
  bool IsWarm() const final { return base_->IsWarm(); }
  bool is_far() const override { return base_->is_far(); }
  void NoteWait() const override {}
  const void* open_file() const final { return base_->open_file(); }

 protected:
  DerivedBlob(BlobPointer base, Description description)
      : base_(std::move(base)), description_(std::move(description)) {}

  const Blob& base() const { return *base_; }

 private:
  const BlobPointer base_;
  const Description description_;
};

}  // namespace tensorslice::server
