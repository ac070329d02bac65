#include "format/inflater.h"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <array>
#include <cassert>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {

static_assert(sizeof(inflate_state) <= Inflater::kMemoryBytes);

void RunningCrc::Add(std::span<const std::byte> next) {
  sum_ = crc32_gzip_refl(sum_, reinterpret_cast<const uint8_t*>(next.data()), next.size());
  remaining_ -= std::ssize(next);
}

absl::Status RunningCrc::Check() const {
  if (remaining_ > 0 || sum_ == expected_) return absl::OkStatus();
  return Error(ErrorReason::kDamagedFile, "its checksum is wrong");
}

Inflater::Inflater(const ZipMember& member)
    : member_(member), state_(std::make_unique<inflate_state>()), crc_(member) {
  StartStream();
}

void Inflater::StartStream() {
  isal_inflate_init(state_.get());
  state_->crc_flag = member_.is_gzip ? ISAL_GZIP : ISAL_DEFLATE;
}

Inflater::Inflater(const Inflater& other)
    : member_(other.member_),
      state_(std::make_unique<inflate_state>(*other.state_)),
      consumed_(other.consumed_),
      position_(other.position_),
      crc_(other.crc_) {}

Inflater::Inflater(Inflater&&) noexcept = default;
Inflater& Inflater::operator=(Inflater&&) noexcept = default;
Inflater::~Inflater() = default;

absl::Status Inflater::Read(const HeaderSource& archive, std::span<std::byte> out) {
  assert(std::ssize(out) <= member_.bytes - position_);
  while (!out.empty()) {
    if (member_.is_gzip && state_->block_state == ISAL_BLOCK_FINISH) StartStream();
    TS_ASSIGN_OR_RETURN(const size_t made, Step(archive, out));
    if (!member_.is_gzip) crc_.Add(out.first(made));
    position_ += static_cast<int64_t>(made);
    out = out.subspan(made);
  }
  if (!member_.is_gzip) return crc_.Check();
  std::array<std::byte, 4096> surplus;
  while (position_ == member_.bytes && state_->block_state != ISAL_BLOCK_FINISH)
    TS_RETURN_IF_ERROR(Step(archive, surplus).status());
  return absl::OkStatus();
}

// Input that ISA-L has not taken is read again, so that the state points to nothing between calls.
absl::StatusOr<size_t> Inflater::Step(const HeaderSource& archive, std::span<std::byte> out) {
  std::array<uint8_t, 64 << 10> input;
  const auto room = static_cast<uint32_t>(std::min<size_t>(out.size(), 1U << 30U));
  const auto fed = static_cast<uint32_t>(
      std::min({std::ssize(input), member_.stored_bytes - consumed_, int64_t{room} + 1024}));
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(input).first(fed));
  TS_RETURN_IF_ERROR(archive.ReadInto(member_.offset + consumed_, bytes));
  state_->next_in = input.data();
  state_->avail_in = fed;
  state_->next_out = reinterpret_cast<uint8_t*>(out.data());
  state_->avail_out = room;
  const int outcome = isal_inflate(state_.get());
  if (outcome == ISAL_INCORRECT_CHECKSUM)
    return Error(ErrorReason::kDamagedFile, "its checksum is wrong");
  // ISA-L cannot go on from within a gzip header.
  if (outcome != ISAL_DECOMP_OK || (member_.is_gzip && fed > 0 && state_->wrapper_flag == 0))
    return Error(ErrorReason::kDamagedFile, "its compressed data is corrupt near byte %d",
                 consumed_);
  const uint32_t made = room - state_->avail_out;
  const bool has_ended = state_->block_state == ISAL_BLOCK_FINISH;
  if (made == 0 && (member_.is_gzip ? !has_ended && state_->avail_in >= fed
                                    : has_ended || state_->avail_in >= fed)) {
    if (member_.is_gzip)
      return Error(ErrorReason::kDamagedFile, "it is cut short, and inflates to %d bytes",
                   position_);
    return Error(ErrorReason::kDamagedFile, "it inflates to %d bytes, and should have %d",
                 position_, member_.bytes);
  }
  consumed_ = std::max<int64_t>(consumed_ + fed - state_->avail_in, 0);
  return made;
}

}  // namespace tensorslice::format
