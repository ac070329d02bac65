// A batch, planned. Its output is the bytes of all its results back to back, and like a plan it can
// write any range of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "server/chunked_source.h"
#include "tensorslice/batch.h"

namespace tensorslice::server {

// It has an entry for each source of a batch. Null stands for one that was given as a spec alone.
using Sources = std::vector<SourcePointer>;

// Its const methods are thread-safe.
class Job {
 public:
  // Returns the memory that Make takes for plain slices, with a copy of the manifest for the reply.
  static int64_t PlanningBytes(const Batch& batch);

  // Fails with the position of the first operation that cannot be planned. What views take beyond
  // PlanningBytes shows only on the way, so `reserve` is asked for that.
  static absl::StatusOr<Job> Make(const Batch& batch, Sources sources,
                                  ReserveBytes reserve = ReserveFreely);

  // Gives a source that was a spec its bytes. All must have them before Write.
  void Supply(size_t position, SourcePointer source) { sources_[position] = std::move(source); }

  const Manifest& manifest() const { return manifest_; }
  int64_t byte_count() const { return starts_.back(); }

  // Returns the work of one Write, and its most memory beside a chunk's. It is brief only if the
  // whole job is, and has at most `max_brief_bytes`.
  Demand DemandOfWrite(const Backend& backend, int64_t max_brief_bytes) const;

  bool has_chunked_source() const { return has_chunked_source_; }
  bool has_sequential_source() const;
  bool WaitsForNetwork() const;  // This looks only at the chunked sources.

  // Returns the position of a source whose version is weak, if there is one.
  std::optional<int64_t> FindWeakSource() const;

  // Returns offsets, at least `spacing` apart, across which no chunk of a source is needed twice.
  // The last is the output's end.
  std::vector<int64_t> Seams(int64_t spacing) const;

  // Returns where the element that holds the byte at `offset` starts.
  int64_t ElementStart(int64_t offset) const;

  // Returns where a chunk that starts at `begin` should end: between elements, and after a bounded
  // number of operations, so that no task is long. `max_bytes` is at least the widest element.
  int64_t ChunkEnd(int64_t begin, int64_t max_bytes) const;

  // Returns the same, or the end of several chunks if their source does best to compute them at
  // once.
  int64_t BandEnd(int64_t begin, int64_t max_chunk_bytes) const;

  // Fills `out` with whole elements from byte `begin` on, and checks that their sources held still.
  // It decodes each chunk that they need once.
  absl::Status Write(const Backend& backend, int64_t begin, std::span<std::byte> out,
                     const std::stop_token& stop = {}, const Workers& workers = Workers()) const;

 private:
  struct PlannedOperation {
    Plan plan;
    int64_t source;  // A range does not use it.
  };

  Job() = default;

  static void MergeRepeatedArrays(const Batch& batch, const Sources& sources,
                                  std::span<PlannedOperation> operations);

  // Returns the last result that starts at or before `offset`.
  size_t ResultAt(int64_t offset) const;

  // Returns the elements of `result` that lie within those bytes of the output.
  ElementRange ElementsOf(size_t result, int64_t begin, int64_t end) const;

  // Returns the operation's source if that is chunked, and otherwise null.
  const ChunkedSource* ChunkedSourceOf(const PlannedOperation& operation) const;

  // Writes from a range or a flat source.
  absl::Status WriteFlat(const PlannedOperation& operation, const Backend& backend,
                         ElementRange range, std::span<std::byte> out,
                         const std::stop_token& stop) const;

  Sources sources_;
  std::vector<PlannedOperation> operations_;
  std::vector<int64_t> starts_;  // It has the offset of each result, and then the output's end.
  Manifest manifest_;
  bool has_chunked_source_ = false;
};

}  // namespace tensorslice::server
