#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "format/header_source.h"

struct inflate_state;

namespace tensorslice::format {

inline constexpr int64_t kMaxDeflateRatio = 1032;  // Two bits can stand for 258 bytes.

// The data of one member of a zip archive, which is known to lie within the archive.
struct ZipMember {
  int64_t offset = 0;
  int64_t stored_bytes = 0;
  int64_t bytes = 0;
  uint32_t crc = 0;
  bool is_deflated = false;

  // If so, it is one gzip stream after another, which have checksums of their own, and may hold
  // more than `bytes`.
  bool is_gzip = false;
};

// Sums a member's bytes, in order.
class RunningCrc {
 public:
  explicit RunningCrc(const ZipMember& member) : remaining_(member.bytes), expected_(member.crc) {}

  int64_t remaining() const { return remaining_; }
  void Add(std::span<const std::byte> next);

  // Fails if all bytes have been added, and their sum is not the member's.
  absl::Status Check() const;

 private:
  int64_t remaining_;
  uint32_t expected_;
  uint32_t sum_ = 0;
};

// Inflates a member in order, in a fixed amount of memory. A copy goes on from the same place.
class Inflater {
 public:
  static constexpr int64_t kMemoryBytes = 96 << 10;

  explicit Inflater(const ZipMember& member);
  Inflater(const Inflater& other);
  Inflater(Inflater&&) noexcept;
  Inflater& operator=(Inflater&&) noexcept;
  ~Inflater();

  // Returns how many bytes Read has given.
  int64_t position() const { return position_; }

  // Fills `out` with the next bytes, of which there must be so many. The last byte comes only if
  // the member's checksum is right. After an error, the inflater is of no use.
  absl::Status Read(const HeaderSource& archive, std::span<std::byte> out);

 private:
  // Takes one step of input, and returns how many bytes of `out` that has filled.
  absl::StatusOr<size_t> Step(const HeaderSource& archive, std::span<std::byte> out);

  void StartStream();

  ZipMember member_;
  std::unique_ptr<inflate_state> state_;
  int64_t consumed_ = 0;
  int64_t position_ = 0;
  RunningCrc crc_;
};

}  // namespace tensorslice::format
