#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/source.h"

namespace tensorslice::server {

// Threads that share a task. These do it on the calling thread alone.
class Workers {
 public:
  Workers() = default;
  virtual ~Workers() = default;

  // Calls `work(0)`. Up to `count - 1` threads that come free before that returns each call it with
  // the next number. Returns the first error, once all calls have returned.
  virtual absl::Status Share(int /*count*/,
                             absl::FunctionRef<absl::Status(int worker)> work) const {
    return work(0);
  }
};

// A source whose elements come in chunks, or in a network's round trips, which cost the same
// however little of one is needed. So it takes all that is wanted of it at once.
class ChunkedSource : public Source {
 public:
  // Elements `range` of the plan's result, which are to fill `out`.
  struct Part {
    const Plan* plan;
    ElementRange range;
    std::span<std::byte> out;
    const ChunkedSource* source = nullptr;
  };

  // If so, its RunAll also takes the parts of all other such sources, and no two parts share work.
  virtual bool RunsWithOthers() const { return false; }

  // Writes the parts, and decodes each chunk that they touch once.
  virtual absl::Status RunAll(std::span<const Part> parts, const Backend& backend,
                              const Workers& workers, const std::stop_token& stop) const = 0;

  // Returns the seams of the result, in order and at least `spacing` elements apart. What comes
  // before a seam needs other chunks than what comes after.
  virtual std::vector<int64_t> SeamsOf(const Plan& plan, int64_t spacing) const = 0;

  // Returns the demand of a brief Run, if the result needs only a few chunks, and those seem to be
  // decoded already.
  virtual std::optional<Demand> BriefDemandOf(const Plan& plan) const = 0;

  // Whether the elements can change while the version stays.
  virtual bool has_weak_version() const = 0;

  const ChunkedSource* AsChunked() const final { return this; }

  absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                   std::span<std::byte> out, const std::stop_token& stop) const final {
    const Part part{&plan, range, out, this};
    return RunAll({&part, 1}, backend, Workers(), stop);
  }

 protected:
  using Source::Source;
};

}  // namespace tensorslice::server
