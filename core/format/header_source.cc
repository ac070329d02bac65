#include "format/header_source.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "tensorslice/error.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {
namespace {

struct Impostor {
  std::string_view start;
  std::string_view description;
};

// None can start a .safetensors file: read as a header's length, each is far above the limit.
constexpr auto kImpostors = std::to_array<Impostor>({
    {"version https://git-lfs", "a Git LFS pointer, not the data (run 'git lfs pull')"},
    {"<!DOCTYPE", "a web page, as a failed download leaves behind"},
    {"<!doctype", "a web page, as a failed download leaves behind"},
});

constexpr int64_t kStartBytes = 32;

}  // namespace

HeaderSource::HeaderSource(std::span<const std::byte> file)
    : HeaderSource(std::ssize(file), [file](int64_t offset, std::span<std::byte> out) {
        CopyBytes(file.subspan(offset, out.size()), out.data());
        return absl::OkStatus();
      }) {
  in_memory_ = file;
}

absl::Status HeaderSource::Require(int64_t offset, int64_t bytes) const {
  if (offset >= 0 && bytes >= 0 && offset <= size_ && bytes <= size_ - offset)
    return absl::OkStatus();
  return Error(ErrorReason::kDamagedFile, "the file is cut short: it has %d bytes and needs %d",
               size_, static_cast<uint64_t>(offset) + static_cast<uint64_t>(bytes));
}

absl::StatusOr<std::string> HeaderSource::Read(int64_t offset, int64_t bytes) const {
  TS_RETURN_IF_ERROR(Require(offset, bytes));
  std::string text(bytes, '\0');
  TS_RETURN_IF_ERROR(read_(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status HeaderSource::ReadInto(int64_t offset, std::span<std::byte> out) const {
  TS_RETURN_IF_ERROR(Require(offset, std::ssize(out)));
  return read_(offset, out);
}

absl::StatusOr<std::string> HeaderSource::ReadStart() const {
  if (size_ == 0) return Error(ErrorReason::kDamagedFile, "the file is empty");
  TS_ASSIGN_OR_RETURN(std::string start, Read(0, std::min(size_, kStartBytes)));
  for (const Impostor& impostor : kImpostors) {
    if (start.starts_with(impostor.start)) {
      return Error(ErrorReason::kDamagedFile, "the file is %s", impostor.description);
    }
  }
  return start;
}

}  // namespace tensorslice::format
