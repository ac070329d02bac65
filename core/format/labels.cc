#include "labels.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "format/attributes.h"
#include "json.h"
#include "tensorslice/catalog.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {
namespace {

constexpr std::string_view kEscapedNul = R"(\u0000)";

// An integer that a double cannot hold, or that starts with 0, is left for the parser to refuse.
bool IsIntegerBeyond64Bits(std::string_view word) {
  if (word.size() > DBL_MAX_10_EXP || word.starts_with('0') || word.starts_with("-0")) return false;
  int64_t negative = 0;
  uint64_t positive = 0;
  return word.find_first_not_of("0123456789", word.starts_with('-') ? 1 : 0) ==
             std::string_view::npos &&
         word != "-" && !absl::SimpleAtoi(std::string(word), &negative) &&
         !absl::SimpleAtoi(std::string(word), &positive);
}

// Says what strict JSON makes of the values that a tree lacks.
enum class Oddities : uint8_t { kApproximated, kMarked };

// A marked word is a string between "\0<" and "\0>". A marked escape has a NUL for its backslash.
// The escape of a NUL is marked too, so that every NUL in a tree is a mark.
std::string MakeStrict(std::string_view text, Oddities oddities) {
  constexpr std::array<std::string_view, 3> kWords = {"NaN", "Infinity", "-Infinity"};
  const bool marks = oddities == Oddities::kMarked;
  std::string strict;
  bool is_in_string = false;
  for (std::string_view next; !text.empty(); text.remove_prefix(next.size())) {
    if (text.front() == '\\') {
      const JsonEscape escape = JsonEscape::At(text);
      next = escape.text;
      if (marks && (escape.is_lone_surrogate || next == kEscapedNul)) {
        strict.append(kEscapedNul).append(next.substr(1));
      } else {
        strict += escape.is_lone_surrogate ? JsonEscape::kReplacement : next;
      }
      continue;
    }
    if (text.front() == '"') is_in_string = !is_in_string;
    const size_t word_bytes = is_in_string ? 0 : text.find_first_of("\"\\,:[]{} \t\r\n");
    next = text.substr(0, std::max<size_t>(word_bytes, 1));
    const bool is_odd =
        std::ranges::count(kWords, next) > 0 || (marks && IsIntegerBeyond64Bits(next));
    const auto is_key = [&] {
      const size_t after = text.find_first_not_of(" \t\r\n", next.size());
      return after != std::string_view::npos && text[after] == ':';
    };
    if (!is_odd || is_key()) {
      strict += next;
    } else if (marks) {
      absl::StrAppendFormat(&strict, R"("\u0000<%s\u0000>")", next);
    } else {
      absl::StrAppendFormat(&strict, R"("%s")", next);
    }
  }
  return strict;
}

std::optional<std::string> UnlessTooLarge(std::string text) {
  return text.size() <= kMaxAttributeBytes ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace

std::string QuoteBareWords(std::string_view attributes) {
  return MakeStrict(attributes, Oddities::kApproximated);
}

absl::Status CheckAttributes(std::string_view attributes) {
  if (attributes.size() > kMaxAttributeBytes) {
    return Error(ErrorReason::kLimitExceeded,
                 "the attributes take %d bytes as JSON; the limit is %d", attributes.size(),
                 kMaxAttributeBytes);
  }
  const std::string text = QuoteBareWords(attributes);
  const absl::Status walked = WalkJson(text, [](JsonPath path, const JsonValue& value) {
    return path.empty() && value.kind != JsonValue::Kind::kObject
               ? absl::UnknownError("it is another value")
               : absl::OkStatus();
  });
  if (attributes.empty() || walked.ok()) return absl::OkStatus();
  return Error(ErrorReason::kMalformedMessage, "the attributes are no JSON object: %s",
               walked.message());
}

// A first pass refuses what is malformed or nests deeply, and weighs the tree.
absl::StatusOr<nlohmann::json> ParseJsonObject(const HeaderSource& file, std::string_view text) {
  constexpr int64_t kMaxGrowth = 12;  // Quoting, a string that doubles, and the copies in the tree.
  constexpr int64_t kBytesOfAMember = 320;  // Readers copy parts of the tree.
  TS_RETURN_IF_ERROR(file.Reserve(kMaxGrowth * std::ssize(text)));
  const std::string quoted = MakeStrict(text, Oddities::kMarked);
  int64_t values = 0;
  const auto count = [&](JsonPath path, const JsonValue& value) {
    ++values;
    if (!path.empty() || value.kind == JsonValue::Kind::kObject) return absl::OkStatus();
    return Error(ErrorReason::kDamagedFile, "the JSON is not an object");
  };
  TS_RETURN_IF_ERROR(WalkJson(quoted, count));
  TS_RETURN_IF_ERROR(file.Reserve(kBytesOfAMember * values));
  return nlohmann::json::parse(quoted);
}

std::string TextOf(const nlohmann::json& value) {
  if (!value.is_string()) return "";
  const std::string mark(1, '\0');
  return absl::StrReplaceAll(value.get_ref<const std::string&>(),
                             {{mark + '<', ""}, {mark + '>', ""}, {mark + 'u', R"(\u)"}});
}

std::optional<std::string> EncodeAttributes(const nlohmann::json& attributes) {
  if (!attributes.is_object() || attributes.empty()) return "";
  // The first row keeps an escaped backslash from starting a mark.
  return UnlessTooLarge(absl::StrReplaceAll(
      attributes.dump(),
      {{R"(\\)", R"(\\)"}, {R"("\u0000<)", ""}, {R"(\u0000>")", ""}, {R"(\u0000u)", R"(\u)"}}));
}

std::optional<std::string> EncodeTextAttributes(const Metadata& texts) {
  return UnlessTooLarge(nlohmann::json(texts).dump());
}

}  // namespace tensorslice::format
