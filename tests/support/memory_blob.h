#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "storage/blob.h"

namespace tensorslice::test {

// A file that cannot be mapped. Tests derive from it to watch its reads, or to fail them.
class MemoryBlob : public Blob {
 public:
  explicit MemoryBlob(std::string bytes, const std::string& name = "file")
      : bytes_(std::move(bytes)), description_{name, std::ssize(bytes_), "1", name + ' '} {}

  const Description& description() const final { return description_; }

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(std::as_bytes(std::span(bytes_)).subspan(offset, out.size()), out.begin());
    return absl::OkStatus();
  }

 private:
  const std::string bytes_;
  const Description description_;
};

}  // namespace tensorslice::test
