// What a server is asked to compute, and what it says of the results and of itself.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/operation.h"
#include "tensorslice/tensor.h"

namespace tensorslice {

// Names a tensor in the server's store.
struct Stored {
  std::string name;
  std::string version;  // If not empty, the call fails unless the tensor has this version.
};

// A tensor of the caller's, a stored one, or (for Validate) a type and shape alone.
using BatchSource = std::variant<TensorView, Stored, TensorSpec>;

// Operations that succeed or fail together, with results in their order.
struct Batch {
  // Batches of one operation.
  static Batch Of(BatchSource source, SliceOperation slice);
  static Batch Of(const Range& range) { return {.operations = {Operation{range}}}; }

  std::vector<BatchSource> sources;
  std::vector<Operation> operations;
};

// These return `status` with the position in its details, and in its text too if the batch has
// more than one of the kind (`count`).
absl::Status BlameOperation(const absl::Status& status, int64_t position, int64_t count);
absl::Status BlameSource(const absl::Status& status, int64_t position, int64_t count);

// What a batch read and what it yields.
struct Manifest {
  std::vector<std::string> source_versions;  // One for each source; empty unless it is stored.
  std::vector<TensorSpec> results;           // One for each operation.

  // Of all results together.
  absl::StatusOr<int64_t> ByteCount() const;

  bool operator==(const Manifest&) const = default;
};

// Passing one of these gives RESOURCE_EXHAUSTED.
struct Limits {
  int64_t max_request_bytes = 0;  // One message.
  int64_t max_reply_bytes = 0;    // One message.
  int32_t max_rank = 0;
  int64_t max_operations = 0;
  int64_t max_sources = 0;
  int64_t max_list_entries = 0;
  int64_t max_name_bytes = 0;
};

struct ServerInfo {
  std::string version;
  std::string device;
  int32_t threads = 0;
  Limits limits;
};

}  // namespace tensorslice
