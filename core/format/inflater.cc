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
  isal_inflate_init(state_.get());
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

// Input that ISA-L has not taken is read again, so that the state points to nothing between calls.
absl::Status Inflater::Read(const HeaderSource& archive, std::span<std::byte> out) {
  assert(std::ssize(out) <= member_.bytes - position_);
  std::array<uint8_t, 64 << 10> input;
  while (!out.empty()) {
    const auto room = static_cast<uint32_t>(std::min<size_t>(out.size(), 1U << 30U));
    const auto fed = static_cast<uint32_t>(
        std::min({std::ssize(input), member_.stored_bytes - consumed_, int64_t{room} + 1024}));
    TS_RETURN_IF_ERROR(archive.ReadInto(member_.offset + consumed_,
                                        std::as_writable_bytes(std::span(input).first(fed))));
    auto* const start = reinterpret_cast<uint8_t*>(out.data());
    state_->next_in = input.data();
    state_->avail_in = fed;
    state_->next_out = start;
    state_->avail_out = room;
    if (isal_inflate(state_.get()) != ISAL_DECOMP_OK)
      return Error(ErrorReason::kDamagedFile, "its compressed data is corrupt near byte %d",
                   consumed_);
    const uint32_t made = room - state_->avail_out;
    if (made == 0 && (state_->avail_in >= fed || state_->block_state == ISAL_BLOCK_FINISH)) {
      return Error(ErrorReason::kDamagedFile, "it inflates to %d bytes, and should have %d",
                   position_, member_.bytes);
    }
    consumed_ = std::max<int64_t>(consumed_ + fed - state_->avail_in, 0);
    crc_.Add(out.first(made));
    position_ += made;
    out = out.subspan(made);
  }
  return crc_.Check();
}

}  // namespace tensorslice::format
