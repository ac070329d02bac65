// UTF-8, and helpers for putting untrusted text, and sizes, into messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensorslice {

bool IsUtf8(std::string_view text);

// Removes the first character of UTF-8 `text`, which is not empty, and returns it. A stray byte
// gives U+FFFD.
char32_t TakeCharacter(std::string_view& text);

size_t CharacterCount(std::string_view text);

// Appends UTF-8. What is no character becomes U+FFFD.
void AppendCharacter(char32_t code, std::string& text);

// Returns `text` without the byte order mark that editors on Windows put in front of UTF-8.
constexpr std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

// Returns `text` as one line of valid UTF-8, in which control characters and stray bytes have
// become \xNN. Past `max_bytes` it is cut between characters, and ends in "...".
std::string Escape(std::string_view text, size_t max_bytes = std::string_view::npos);

// Returns `text` escaped, cut to about 200 bytes, and in single quotes.
std::string Quote(std::string_view text);

// Returns text such as "512 bytes" or "1.5 MiB".
std::string FormatBytes(int64_t bytes);

}  // namespace tensorslice
