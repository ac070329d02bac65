// A batch, planned. A job's output is the bytes of all its results back to back, and like a plan it
// can write any range of them. As there, each character of a text counts as an element.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "reader/reader.h"
#include "tensorslice/batch.h"

namespace tensorslice::server {

// An entry for each source of a batch. Null stands for one that was given as a spec alone.
using Sources = std::vector<SourcePointer>;

// The const methods are thread-safe.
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

  // Returns the cost of one Write, which is brief only if the whole job is, and has at most
  // `max_brief_bytes`.
  ReadCost CostOfWrite(const Backend& backend, const ReadLimits& limits,
                       int64_t max_brief_bytes) const;

  // Returns about how many elements the summaries of the job read.
  int64_t SummarizedElements() const;

  // Returns the position of a source whose version is weak, if there is one.
  std::optional<int64_t> FindWeakSource() const;

  // Returns offsets, at least `spacing` apart, across which no cell of a source is needed twice.
  // The last is the output's end.
  std::vector<int64_t> Seams(int64_t spacing) const;

  // Returns where the element that holds the byte at `offset` starts.
  int64_t ElementStart(int64_t offset) const;

  // Returns where a message that starts at `begin` should end: between elements, and after a
  // bounded number of operations, so that no task is long. `max_bytes` is at least the widest
  // element.
  int64_t MessageEnd(int64_t begin, int64_t max_bytes) const;

  // Fills `out` with whole elements from byte `begin` on, and confirms the sources that they came
  // from.
  absl::Status Write(int64_t begin, std::span<std::byte> out, const ReadContext& context) const;

 private:
  struct PlannedOperation {
    Plan plan;
    int64_t source;  // A range does not use it.
  };

  Job() = default;

  // Returns the last result that starts at or before `offset`.
  size_t ResultAt(int64_t offset) const;

  // Returns the elements of `result` that lie within those bytes of the output.
  ElementRange ElementsOf(size_t result, int64_t begin, int64_t end) const;

  // Returns null for a range, and for a source that has no bytes yet.
  const Source* SourceOf(const PlannedOperation& operation) const {
    return operation.plan.progression() == nullptr ? sources_[operation.source].get() : nullptr;
  }

  ReadCost CostOfReads(const ReadLimits& limits, bool may_be_brief) const;
  absl::Status Blame(const Source* source, const absl::Status& error) const;

  Sources sources_;
  std::vector<PlannedOperation> operations_;
  std::vector<int64_t> starts_;  // The offset of each result, and then the output's end.
  Manifest manifest_;
};

}  // namespace tensorslice::server
