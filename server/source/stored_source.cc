#include "server/stored_source.h"

#include <algorithm>
#include <utility>

#include "derived_blob.h"
#include "make_chunked_source.h"
#include "member_checksum.h"

namespace tensorslice::server {
namespace {

// Flips the signs that a tensor's packing says, as its bytes are read.
class NegatedBlob final : public DerivedBlob {
 public:
  NegatedBlob(const BlobPointer& base, format::StoredTensor tensor)
      : DerivedBlob(base, base->description()), tensor_(std::move(tensor)) {}

  // Sources read whole elements.
  absl::Status ReadAt(int64_t offset, std::span<std::byte> out,
                      const std::stop_token& stop) const override {
    TS_RETURN_IF_ERROR(base().ReadAt(offset, out, stop));
    tensor_.FlipSigns(out);
    return absl::OkStatus();
  }

 private:
  const format::StoredTensor tensor_;
};

// The few bytes that a file's header has given for a tensor.
class InlineBlob final : public DerivedBlob {
 public:
  InlineBlob(const BlobPointer& base, std::shared_ptr<const format::Packing> packing)
      : DerivedBlob(base, base->description()), packing_(std::move(packing)) {}

  absl::StatusOr<std::span<const std::byte>> Map() const override {
    return std::as_bytes(std::span(*packing_->bytes));
  }
  absl::Status ReadAt(int64_t offset, std::span<std::byte> out,
                      const std::stop_token& /*stop*/) const override {
    packing_->bytes->copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<const format::Packing> packing_;
};

}  // namespace

// A stream reserves six bands.
SourceResources::SourceResources(const std::shared_ptr<Admission>& issuer,
                                 int64_t chunk_cache_bytes, int compute_threads)
    : admission(issuer),
      threads(compute_threads),
      band_bytes(std::min<int64_t>(16 << 20, issuer->limits().memory_bytes / 16)),
      chunks(issuer, chunk_cache_bytes),
      headers(issuer, std::min<int64_t>(1 << 30, issuer->limits().memory_bytes / 2)) {}

absl::StatusOr<SourcePointer> MakeSource(Holding holding, SourceResources& resources) {
  if (holding.tensor.chunking != nullptr) return MakeChunkedSource(std::move(holding), resources);
  BlobPointer& blob = holding.blob;
  if (const format::Packing* packing = holding.tensor.packing.get()) {
    if (packing->bytes) blob = std::make_shared<const InlineBlob>(blob, holding.tensor.packing);
    if (packing->deflated) {
      TS_ASSIGN_OR_RETURN(
          blob, MakeMemberBlob(blob, *packing->deflated, blob->description().path, &resources));
    }
    if (packing->checksummed) {
      TS_ASSIGN_OR_RETURN(holding.checksum,
                          MemberChecksum::Shared(*blob, *packing->checksummed,
                                                 holding.tensor.ExtentBytes(), resources.headers));
    }
    if (packing->negates_real || packing->negates_imaginary)
      blob = std::make_shared<const NegatedBlob>(blob, holding.tensor);
  }
  if (blob->AsRemote() != nullptr) return MakeRemoteSource(std::move(holding), resources);
  return MakeBlobSource(std::move(holding), resources.band_bytes);
}

}  // namespace tensorslice::server
