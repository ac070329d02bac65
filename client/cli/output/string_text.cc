#include "output/string_text.h"

#include "absl/strings/str_format.h"
#include "encode/numbers.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

std::u32string CharactersOf(DataType type, std::span<const std::byte> element) {
  std::u32string codes(element.size() / ByteWidth(type), 0);
  Cast(type, DataType::kUint32, element, reinterpret_cast<std::byte*>(codes.data()));
  return codes.erase(codes.find_last_not_of(U'\0') + 1);
}

}  // namespace

std::string PythonLiteral(DataType type, std::span<const std::byte> element) {
  constexpr std::u32string_view kNamed = U"\t\n\r";
  const std::u32string codes = CharactersOf(type, element);
  const auto has = [&](char32_t code) { return codes.find(code) != std::u32string::npos; };
  const char32_t quote = has('\'') && !has('"') ? '"' : '\'';
  std::string text = type == DataType::kBytes ? "b" : "";
  AppendCharacter(quote, text);
  for (const char32_t code : codes) {
    if (const size_t named = kNamed.find(code); named != std::u32string_view::npos) {
      text += {'\\', "tnr"[named]};
    } else if (code < 0x20 || (code >= 0x7F && (code <= 0xA0 || type == DataType::kBytes))) {
      absl::StrAppendFormat(&text, "\\x%02x", uint32_t{code});
    } else {
      if (code == quote || code == '\\') text += '\\';
      AppendCharacter(code, text);
    }
  }
  AppendCharacter(quote, text);
  return text;
}

}  // namespace tensorslice::cli
