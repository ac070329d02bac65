#include "tensorslice/internal/text.h"

#include <array>
#include <bit>
#include <cassert>

#include "absl/strings/str_format.h"

namespace tensorslice {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

bool IsCharacter(char32_t code) { return code < 0xD800 || (code > 0xDFFF && code <= 0x10FFFF); }

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  // 0 if the text does not start with well-formed UTF-8.
};

Character FirstCharacter(std::string_view text) {
  assert(!text.empty());
  const auto lead = static_cast<uint8_t>(text.front());
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  if (bytes == 0) return {lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {};
  char32_t code = lead & (0x7FU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((static_cast<uint8_t>(next) & 0xC0U) != 0x80U) return {};
    code = code << 6U | (static_cast<uint8_t>(next) & 0x3FU);
  }
  constexpr std::array<char32_t, 5> kSmallestOfLength = {0, 0, 0x80, 0x800, 0x10000};
  if (code < kSmallestOfLength[bytes] || !IsCharacter(code)) return {};
  return {code, bytes};
}

bool IsControl(char32_t code) { return code < 0x20 || (code >= 0x7F && code < 0xA0); }

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t bytes = FirstCharacter(text).bytes;
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

char32_t TakeCharacter(std::string_view& text) {
  const Character first = FirstCharacter(text);
  text.remove_prefix(first.bytes > 0 ? first.bytes : 1);
  return first.bytes > 0 ? first.code : kReplacement;
}

size_t CharacterCount(std::string_view text) {
  size_t count = 0;
  for (; !text.empty(); ++count) TakeCharacter(text);
  return count;
}

void AppendCharacter(char32_t code, std::string& text) {
  if (!IsCharacter(code)) code = kReplacement;
  constexpr std::array<char32_t, 4> kLeads = {0, 0xC0, 0xE0, 0xF0};
  unsigned following = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(kLeads[following] | code >> (6 * following));
  while (following-- > 0) text += static_cast<char>(0x80U | (code >> (6 * following) & 0x3FU));
}

std::string Escape(std::string_view text, size_t max_bytes) {
  std::string escaped;
  while (!text.empty()) {
    if (escaped.size() >= max_bytes) return escaped + "...";
    const Character next = FirstCharacter(text);
    if (next.bytes == 0 || IsControl(next.code)) {
      absl::StrAppendFormat(&escaped, "\\x%02x", static_cast<uint8_t>(text.front()));
      text.remove_prefix(1);
    } else {
      escaped += text.substr(0, next.bytes);
      text.remove_prefix(next.bytes);
    }
  }
  return escaped;
}

std::string Quote(std::string_view text) {
  constexpr size_t kMaxQuotedBytes = 200;
  return absl::StrFormat("'%s'", Escape(text, kMaxQuotedBytes));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d byte%s", bytes, bytes == 1 ? "" : "s");
  constexpr std::string_view kPrefixes = "KMGTPE";
  auto scaled = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  constexpr double kRoundsTo1024 = 1023.95;
  for (; scaled >= kRoundsTo1024; ++prefix) scaled /= 1024;
  return absl::StrFormat("%.1f %ciB", scaled, kPrefixes[prefix]);
}

}  // namespace tensorslice
