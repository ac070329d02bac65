#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "storage/blob.h"

namespace tensorslice {

// A blob whose bytes come from another, its base.
class DerivedBlob : public Blob {
 public:
  const Description& description() const final { return description_; }
  absl::Status Verify() const override { return base_->Verify(); }
  absl::Status ConfirmSince(absl::Time time) const final {
    TS_RETURN_IF_ERROR(Verify());
    return base_->is_far() ? base_->ConfirmSince(time) : absl::OkStatus();
  }
  bool is_far() const final { return base_->is_far(); }
  const void* open_file() const final { return base_->open_file(); }

 protected:
  DerivedBlob(BlobPointer base, Description description)
      : base_(std::move(base)), description_(std::move(description)) {}

  const Blob& base() const { return *base_; }

 private:
  const BlobPointer base_;
  const Description description_;
};

// The same file as its base, with a range that has been fetched already.
class FetchedBlob final : public DerivedBlob {
 public:
  FetchedBlob(const BlobPointer& base, FetchedBytes held)
      : DerivedBlob(base, base->description()), held_(std::move(held)) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    if (!Holds(offset)) return base().ReadAt(offset, out);
    const ByteRange part{offset, std::min(offset + std::ssize(out), held_.range.end)};
    std::ranges::copy(held_.Narrowed(part).bytes(), out.begin());
    out = out.subspan(part.size());
    return out.empty() ? absl::OkStatus() : base().ReadAt(part.end, out);
  }

  PendingPointer<FetchedBytes> StartFetch(ByteRange range) const override {
    if (!held_.range.Contains(range)) return base().StartFetch(range);
    return Deferred<FetchedBytes>(/*is_quick=*/true,
                                  [this, range] { return held_.Narrowed(range); });
  }

  void Anticipate(std::span<const int64_t> offsets) const override {
    std::vector<int64_t> others(offsets.begin(), offsets.end());
    std::erase_if(others, [this](int64_t offset) { return Holds(offset); });
    base().Anticipate(others);
  }

  absl::Time written_by() const override { return base().written_by(); }

 private:
  bool Holds(int64_t offset) const { return held_.range.Contains({offset, offset + 1}); }

  const FetchedBytes held_;
};

}  // namespace tensorslice
