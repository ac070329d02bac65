// The binary fields of headers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/header_source.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/layout.h"  // Which insists on a little-endian host.

namespace tensorslice::format {

// `field` has at most eight bytes.
inline uint64_t DecodeLittleEndian(std::string_view field) {
  uint64_t value = 0;
  field.copy(reinterpret_cast<char*>(&value), sizeof(value));
  return value;
}

inline std::string EncodeLittleEndian(uint64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

// Takes short fields from a file in order, and reads it a block at a time and no byte twice.
class FieldReader {
 public:
  // `file` must outlive the reader.
  FieldReader(const HeaderSource& file, int64_t offset) : file_(file), position_(offset) {}

  int64_t position() const { return position_; }

  // The text lasts until the next call.
  absl::StatusOr<std::string_view> Take(int64_t bytes) {
    constexpr int64_t kBlockBytes = 32 << 10;
    if (const int64_t held = std::ssize(block_) - used_; held < bytes) {
      TS_RETURN_IF_ERROR(file_.Require(position_, bytes));
      const int64_t more = std::min(std::max(bytes, kBlockBytes), file_.size() - position_) - held;
      TS_ASSIGN_OR_RETURN(const std::string next, file_.Read(position_ + held, more));
      block_ = block_.substr(used_) + next;
      used_ = 0;
    }
    position_ += bytes;
    used_ += bytes;
    return std::string_view(block_).substr(used_ - bytes, bytes);
  }

  absl::StatusOr<int64_t> TakeLittleEndian(int64_t bytes) {
    TS_ASSIGN_OR_RETURN(const std::string_view field, Take(bytes));
    return static_cast<int64_t>(DecodeLittleEndian(field));
  }

  absl::Status Skip(int64_t bytes) {
    TS_RETURN_IF_ERROR(file_.Require(position_, bytes));
    position_ += bytes;
    used_ += std::min(bytes, std::ssize(block_) - used_);
    return absl::OkStatus();
  }

 private:
  const HeaderSource& file_;
  int64_t position_;
  std::string block_;
  int64_t used_ = 0;
};

}  // namespace tensorslice::format
