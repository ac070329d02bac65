// Kinds of request, each with its own way to know the right answer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "load/options.h"
#include "random.h"
#include "tensorslice/client.h"

namespace tensorslice::load {

// Answers are checked whole up to this size, and larger ones in a stretch of this size.
inline constexpr int64_t kMaxCheckedBytes = int64_t{8} << 20U;

// The types and shapes of an answer's results, and one stretch of their bytes laid end to end. The
// stretch starts `offset` bytes into the answer.
struct AnswerSample {
  // Copies the part of `chunk` that falls within the stretch. `chunk` starts `position` bytes into
  // the answer.
  void CopyOverlap(int64_t position, std::span<const std::byte> chunk);

  std::vector<TensorSpec> results;
  int64_t offset = 0;
  std::vector<std::byte> bytes;
};

// One kind of request. Its functions are thread-safe.
struct Workload {
  std::string name;

  // Returns the workload's `turn`th request, for the `server`th server. The same arguments always
  // give the same request.
  std::function<Batch(int64_t turn, size_t server, Random random)> make;

  // Returns what `got` should have been. `client` leads to the server that answered.
  std::function<absl::StatusOr<AnswerSample>(const Batch& request, const AnswerSample& got,
                                             const Client& client, const CallOptions& options)>
      expect;
};

// Returns the index of a box with the lengths `window` on the leading axes, at a random place
// within `shape`. The window must fit the shape.
Index PickWindow(std::span<const int64_t> window, const Shape& shape, Random& random);

// Stores a tensor on every server, and returns the name that it was given.
using Upload =
    absl::FunctionRef<absl::StatusOr<std::string>(std::string_view label, const TensorView&)>;

// Generates a preset's data from `seed`, and uploads it if the preset reads a stored tensor. This
// is defined in presets.cc.
absl::StatusOr<Workload> MakeWorkload(Preset preset, uint64_t seed, Upload upload);

// One stored tensor, as each server has it.
using Copies = std::vector<TensorInfo>;

// Returns a workload that reads those of a user's tensors that it fits. Fails if there is none,
// or if copies differ in type or shape. This is defined in sources.cc.
absl::StatusOr<Workload> MakeWorkload(const StoredRead& read, std::vector<Copies> tensors);

}  // namespace tensorslice::load
