// Where an operation's input comes from. A source may fail, since a file can shrink; a kernel
// cannot.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/demand.h"
#include "tensorslice/batch.h"
#include "tensorslice/plan.h"

namespace tensorslice::server {

class ChunkedSource;

// It is thread-safe. Every `plan` here is a slice or a view that was made for layout() and
// strides().
class Source {
 public:
  virtual ~Source() = default;

  const Layout& layout() const { return layout_; }
  const std::string& version() const { return version_; }  // Only a stored source has one.

  // If there are any, they replace those of the layout, and so a plan must be made from a view.
  const PerAxis<int64_t>& strides() const { return strides_; }

  // Returns null unless the source is one.
  virtual const ChunkedSource* AsChunked() const { return nullptr; }

  // Whether it does best to be read by one thread, in order.
  virtual bool IsSequential() const { return false; }

  // Identifies the file that the source keeps open, or is null. Sources may share one.
  virtual const void* open_file() const { return nullptr; }

  // Returns the work of one Run, were its result small, and its most memory beside a chunk's.
  virtual Demand DemandOf(const Plan& /*plan*/) const { return {}; }

  // Returns where a Run that starts with `chunk` had best end, which is never before the chunk
  // does.
  virtual int64_t BandEnd(const Plan& /*plan*/, ElementRange chunk) const { return chunk.end; }

  // Does Plan::Run on this source's bytes. If that means waiting, it gives up soon after `stop`.
  virtual absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                           std::span<std::byte> out, const std::stop_token& stop) const = 0;

  // Fails if the bytes may have changed since the source was opened. What Run wrote may be sent
  // only after a later Verify has passed.
  virtual absl::Status Verify() const { return absl::OkStatus(); }

 protected:
  Source(Layout layout, std::string version, std::span<const int64_t> strides = {})
      : layout_(std::move(layout)),
        version_(std::move(version)),
        strides_(strides.begin(), strides.end()) {}

 private:
  Layout layout_;
  std::string version_;
  PerAxis<int64_t> strides_;
};

using SourcePointer = std::shared_ptr<const Source>;

// A tensor in memory that `owner` keeps alive.
class MemorySource final : public Source {
 public:
  MemorySource(const TensorView& tensor, std::shared_ptr<const void> owner)
      : Source(tensor.layout(), ""), bytes_(tensor.bytes()), owner_(std::move(owner)) {}

  absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                   std::span<std::byte> out, const std::stop_token& /*stop*/) const override {
    return plan.Run(backend, bytes_, range, out);
  }

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

// Turns the names of stored tensors into sources. It is thread-safe.
class Opener {
 public:
  virtual ~Opener() = default;

  // Holding the result keeps its bytes available, whatever happens to its name. This may block.
  virtual absl::StatusOr<SourcePointer> Open(const Stored& tensor) = 0;

  // Returns what Open waits for.
  virtual Work WorkToOpen(std::string_view /*name*/) const { return Work::kRead; }

  // Does what Open does if that is unlikely to block, and cannot fail. Otherwise it returns null.
  virtual SourcePointer OpenIfBrief(const Stored& tensor) = 0;
};

}  // namespace tensorslice::server
