#include "tensorslice/internal/percent_coding.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace tensorslice {

std::string PercentEncoded(std::string_view text) {
  constexpr std::string_view kPlainMarks = "-._~";
  std::string encoded;
  for (const char letter : text) {
    if (absl::ascii_isalnum(letter) || kPlainMarks.find(letter) != std::string_view::npos) {
      encoded += letter;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<uint8_t>(letter));
    }
  }
  return encoded;
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    uint8_t byte = 0;
    const bool is_escape =
        text.size() >= 3 && text.front() == '%' &&
        std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += is_escape ? static_cast<char>(byte) : text.front();
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

std::string FormDecoded(std::string text) {
  std::ranges::replace(text, '+', ' ');
  return PercentDecoded(text);
}

}  // namespace tensorslice
