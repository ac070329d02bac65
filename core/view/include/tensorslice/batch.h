// What a server is asked to compute, and what it says of the results and of itself.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/catalog.h"
#include "tensorslice/operation.h"
#include "tensorslice/tensor.h"

namespace tensorslice {

// What a slice reads: a tensor of the caller's, a stored one, or (only for Validate) a type and
// shape without bytes.
using BatchSource = std::variant<TensorView, Stored, TensorSpec>;

// Operations that succeed or fail together, with results in their order.
struct Batch {
  // These return a batch of one operation.
  static Batch Of(BatchSource source, SliceOperation slice);
  static Batch OfSteps(BatchSource source, Steps steps);
  static Batch Of(const Range& range) { return {.operations = {Operation{range}}}; }

  std::vector<BatchSource> sources;
  std::vector<Operation> operations;
};

// These return `status` with the position of the operation or source at fault in its details.
// `count` is how many operations or sources the batch has; if it is more than one, the text names
// the position too.
absl::Status BlameOperation(const absl::Status& status, int64_t position, int64_t count);
absl::Status BlameSource(const absl::Status& status, int64_t position, int64_t count);

// What a batch read and what it yields.
struct Manifest {
  std::vector<std::string> source_versions;  // One for each source; empty unless it is stored.
  std::vector<TensorSpec> results;           // One for each operation.

  // Returns the size of all results together, or kLimitExceeded if that overflows int64_t.
  absl::StatusOr<int64_t> ByteCount() const;

  bool operator==(const Manifest&) const = default;
};

// A server's limits. A request that exceeds one fails with RESOURCE_EXHAUSTED.
struct Limits {
  int64_t max_request_bytes = 0;  // The size of one message to the server.
  int64_t max_reply_bytes = 0;    // The size of one message from the server.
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
  std::vector<std::string> features = {};  // docs/api.md lists the names.
  std::string processor = {};
  std::map<std::string, double> metrics = {};  // Empty unless the server serves metrics.
};

}  // namespace tensorslice
