// Texts of variable length, as numcodecs frames them: a count, and then each text's size and bytes.
// The numbers are little-endian uint32.
#include <algorithm>
#include <cstring>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "steps.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::decode {
namespace {

absl::Status ForEachText(std::span<const std::byte> in, int64_t count,
                         absl::FunctionRef<absl::Status(std::string_view)> visit) {
  std::string_view rest(reinterpret_cast<const char*>(in.data()), in.size());
  const auto take_number = [&rest]() -> int64_t {
    uint32_t number = 0;
    if (rest.copy(reinterpret_cast<char*>(&number), sizeof(number)) < sizeof(number)) return -1;
    rest.remove_prefix(sizeof(number));
    return number;
  };
  if (take_number() != count)
    return Error(ErrorReason::kDamagedFile, "it does not hold the %d texts that it should", count);
  while (count-- > 0) {
    const int64_t bytes = take_number();
    if (bytes < 0 || bytes > std::ssize(rest))
      return Error(ErrorReason::kDamagedFile, "its texts are cut short");
    if (rest.substr(0, bytes).ends_with('\0')) {
      return Error(ErrorReason::kUnsupportedType,
                   "one of its texts ends in a NUL, which would be taken for padding");
    }
    TS_RETURN_IF_ERROR(visit(rest.substr(0, bytes)));
    rest.remove_prefix(bytes);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PadTexts(format::StoredType type, std::span<const std::byte> in,
                      std::span<std::byte> out) {
  std::ranges::fill(out, std::byte{0});
  return ForEachText(in, std::ssize(out) / type.bytes(), [&](std::string_view text) {
    char* const element = reinterpret_cast<char*>(out.data());
    out = out.subspan(type.bytes());
    if (type.type == DataType::kBytes) text.remove_prefix(text.copy(element, type.text_length));
    for (int64_t i = 0; type.type == DataType::kUnicode && i < type.text_length && !text.empty();
         ++i) {
      const char32_t code = TakeCharacter(text);
      std::memcpy(element + i * sizeof(code), &code, sizeof(code));
    }
    if (text.empty()) return absl::OkStatus();
    return Error(ErrorReason::kSourceChanged,
                 "it has a text of over %d characters, which it had not when the tensor was opened",
                 type.text_length);
  });
}

absl::StatusOr<int64_t> LongestText(DataType type, std::span<const std::byte> in, int64_t count) {
  int64_t longest = 0;
  TS_RETURN_IF_ERROR(ForEachText(in, count, [&](std::string_view text) {
    if (std::ssize(text) > longest) longest = std::max(longest, TextLengthOf(type, text));
    return absl::OkStatus();
  }));
  return longest;
}

int64_t TextLengthOf(DataType type, std::string_view text) {
  return static_cast<int64_t>(type == DataType::kBytes ? text.size() : CharacterCount(text));
}

}  // namespace tensorslice::decode
