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

// What an answer's results are, and a stretch of their bytes laid end to end.
struct Excerpt {
  // Takes the stretch's part of `chunk`, which starts `position` bytes into the answer.
  void Keep(int64_t position, std::span<const std::byte> chunk);

  std::vector<TensorSpec> results;
  int64_t offset = 0;
  std::vector<std::byte> bytes;
};

// Its functions are thread-safe.
struct Workload {
  std::string name;

  // A request for the `server`th server, which depends on nothing else but `random`.
  std::function<Batch(size_t server, Random random)> make;

  // What `got` should have been. `client` leads to the server that answered.
  std::function<absl::StatusOr<Excerpt>(const Batch& request, const Excerpt& got,
                                        const Client& client, const CallOptions& options)>
      expect;
};

// A box of the lengths `window` on the leading axes, anywhere within `shape`.
Index RandomWindow(std::span<const int64_t> window, const Shape& shape, Random& random);

// Stores a tensor on every server, and returns the name that it was given.
using Upload =
    absl::FunctionRef<absl::StatusOr<std::string>(std::string_view label, const TensorView&)>;

// In presets.cc.
absl::StatusOr<Workload> MakeWorkload(Preset preset, uint64_t seed, Upload upload);

// In sources.cc. `copies` describes the source as each server has it.
absl::StatusOr<Workload> MakeWorkload(const IndexRead& read, const std::vector<TensorInfo>& copies);
absl::StatusOr<Workload> MakeWorkload(const WindowRead& read,
                                      const std::vector<TensorInfo>& copies);

}  // namespace tensorslice::load
