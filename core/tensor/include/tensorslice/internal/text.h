// Puts users' text into messages so that it stays text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensorslice {

bool IsUtf8(std::string_view text);

// Editors on Windows put that mark in front of UTF-8.
constexpr std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

// `text` as one line of valid UTF-8: control characters and stray bytes become \xNN. Past
// `max_bytes` it is cut, between characters, and ends in "...".
std::string Escape(std::string_view text, size_t max_bytes = std::string_view::npos);

// Escaped, shortened and in single quotes.
std::string Quote(std::string_view text);

// "512 bytes", "1.5 MiB".
std::string FormatBytes(int64_t bytes);

}  // namespace tensorslice
