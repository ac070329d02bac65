// Makes sources of what the formats find in blobs.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "format/stored_tensor.h"
#include "hdf5/reader.h"
#include "server/blob.h"
#include "server/source.h"

namespace tensorslice::server {

// A block of a deflated zip member counts as a chunk too.
struct ChunkCounts {
  std::atomic<int64_t> read = 0;
  std::atomic<int64_t> decoded = 0;
  std::atomic<int64_t> found_in_cache = 0;
};

// These count the requests to buckets and web servers.
struct RemoteCounts {
  std::atomic<int64_t> requests = 0;
  std::atomic<int64_t> retries = 0;
  std::atomic<int64_t> received_bytes = 0;
  std::atomic<int64_t> under_way = 0;
};

// What sources share. It must outlive them.
struct SourceResources {
  SourceResources(const std::shared_ptr<Admission>& issuer, int64_t chunk_cache_bytes,
                  int compute_threads);

  // Whether a read that decodes so much would only push everything else out of the cache.
  bool IsScan(int64_t decoded_bytes) const { return decoded_bytes > chunks.capacity_bytes() / 2; }

  const std::shared_ptr<Admission> admission;
  const int threads;
  const int64_t band_bytes;  // A transposition of a flat tensor is computed in bands of this size.
  Cache chunks;
  Cache headers;
  ChunkCounts counts;
  RemoteCounts remote_counts;
  hdf5::Reader hdf5;
};

class MemberChecksum;

// All that it takes to read one stored tensor.
struct Holding {
  BlobPointer blob;  // For a Zarr array, this is its metadata.
  format::StoredTensor tensor;
  std::shared_ptr<const BlobFinder> chunk_files;  // Only a Zarr array has them.
  std::string version;
  absl::Time wanted_at;  // When the call asked for it. Nothing that ended before then may be sent.
  std::shared_ptr<const MemberChecksum> checksum;  // MakeSource sets it, for a stored zip member.
};

absl::StatusOr<SourcePointer> MakeSource(Holding holding, SourceResources& resources);

// Does the same for a tensor that its blob holds as it is, except perhaps for its strides.
absl::StatusOr<SourcePointer> MakeBlobSource(Holding holding, int64_t band_bytes);

// Returns a member of a zip archive as a blob, which errors call `path`. With `resources`,
// calls share what is known of its checksum, and of a deflated one what has been inflated.
absl::StatusOr<BlobPointer> MakeMemberBlob(BlobPointer archive, const format::ZipMember& member,
                                           std::string path, SourceResources* resources);

}  // namespace tensorslice::server
