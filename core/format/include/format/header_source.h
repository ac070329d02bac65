#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace tensorslice::format {

// A file as a parser sees it, wherever it lies. Parsers ask only for the header's bytes.
class HeaderSource {
 public:
  // Fills `out` from `offset`. Both lie within the file.
  using ReadFunction = std::function<absl::Status(int64_t offset, std::span<std::byte> out)>;

  // Grants that much more memory, or says why not.
  using ReserveFunction = std::function<absl::Status(int64_t bytes)>;

  using AnticipateFunction = std::function<void(std::span<const int64_t> offsets)>;

  // Without `reserve`, all memory is granted.
  HeaderSource(int64_t file_bytes, ReadFunction read, ReserveFunction reserve = nullptr,
               AnticipateFunction anticipate = nullptr)
      : size_(file_bytes),
        read_(std::move(read)),
        reserve_(std::move(reserve)),
        anticipate_(std::move(anticipate)) {}

  // Reads a whole file that is in memory, which must outlive this object.
  explicit HeaderSource(std::span<const std::byte> file);

  int64_t size() const { return size_; }

  // Returns the bytes if the file is in memory and has them, and otherwise none.
  std::span<const std::byte> BytesAtHand(int64_t offset, int64_t bytes) const {
    return offset >= 0 && bytes <= std::ssize(in_memory_) - offset
               ? in_memory_.subspan(offset, bytes)
               : in_memory_.first(0);
  }

  // Fails, saying that the file is cut short, unless it has `bytes` bytes from `offset` on.
  absl::Status Require(int64_t offset, int64_t bytes) const;

  absl::StatusOr<std::string> Read(int64_t offset, int64_t bytes) const;
  absl::Status ReadInto(int64_t offset, std::span<std::byte> out) const;

  // Returns as many of the first bytes as any format needs to find its header, if the file has
  // them. Fails on what is plainly something else, such as a Git LFS pointer.
  absl::StatusOr<std::string> ReadStart() const;

  // A parser calls this before it takes memory in proportion to its input, and gives up on an
  // error.
  absl::Status Reserve(int64_t bytes) const {
    return reserve_ ? reserve_(bytes) : absl::OkStatus();
  }

  // A parser calls this before it reads a few bytes at each of many offsets, which may be any.
  void Anticipate(std::span<const int64_t> offsets) const {
    if (anticipate_) anticipate_(offsets);
  }

 private:
  int64_t size_;
  std::span<const std::byte> in_memory_;
  ReadFunction read_;
  ReserveFunction reserve_;
  AnticipateFunction anticipate_;
};

}  // namespace tensorslice::format
