// What the parsers of all file formats take and give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorslice/layout.h"

namespace tensorslice::format {

// A tensor whose layout.spec.byte_count() bytes are known to lie within its file.
struct StoredTensor {
  Layout layout;
  int64_t byte_offset = 0;  // From the start of the file, at any alignment.
};

// A file as a parser sees it. Parsers ask only for the header's bytes.
class HeaderSource {
 public:
  // Fills `out` from `offset`, which lie within the file.
  using ReadFunction = std::function<absl::Status(int64_t offset, std::span<std::byte> out)>;

  HeaderSource(int64_t file_bytes, ReadFunction read) : size_(file_bytes), read_(std::move(read)) {}

  // A whole file in memory, which must outlive this object.
  explicit HeaderSource(std::span<const std::byte> file);

  int64_t size() const { return size_; }

  // Fails, saying that the file is cut short, unless it has `bytes` bytes from `offset` on.
  absl::Status Require(int64_t offset, int64_t bytes) const;

  absl::StatusOr<std::string> Read(int64_t offset, int64_t bytes) const;

  // The first bytes: as many as any format needs to find its header, if the file has them. Fails on
  // what is plainly something else, such as a Git LFS pointer.
  absl::StatusOr<std::string> ReadStart() const;

 private:
  int64_t size_;
  ReadFunction read_;
};

}  // namespace tensorslice::format
