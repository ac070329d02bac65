// Where an operation's input comes from. A source may fail, since a file can shrink; a kernel
// cannot.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "tensorslice/plan.h"
#include "tensorslice/tensor.h"

namespace tensorslice::server {

// Thread-safe. Holding a source keeps its bytes available, whatever happens to its name.
class Source {
 public:
  virtual ~Source() = default;

  const Layout& layout() const { return layout_; }
  const std::string& version() const { return version_; }  // Empty unless stored.

  // Whether Run waits in system calls, and so belongs on an I/O thread.
  virtual bool Blocks() const { return false; }

  // Whether a small result of `plan` should take microseconds, and wait for nothing.
  virtual bool IsQuick(const Plan& /*plan*/) const { return !Blocks(); }

  // The most memory that one Run takes, beside its output.
  virtual int64_t ScratchBytes(const Plan& /*plan*/) const { return 0; }

  // Plan::Run on this source's bytes, for a plan that was made for layout().
  virtual absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                           std::span<std::byte> out) const = 0;

  // Fails if the bytes may have changed since the source was opened. What Run wrote may be sent
  // only after a later Verify has passed.
  virtual absl::Status Verify() const { return absl::OkStatus(); }

 protected:
  Source(Layout layout, std::string version)
      : layout_(std::move(layout)), version_(std::move(version)) {}

 private:
  Layout layout_;
  std::string version_;
};

// A tensor in memory that `owner` keeps alive.
class MemorySource final : public Source {
 public:
  MemorySource(const TensorView& tensor, std::shared_ptr<const void> owner);

  absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                   std::span<std::byte> out) const override;

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

}  // namespace tensorslice::server
