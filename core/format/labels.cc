#include "labels.h"

#include <array>
#include <span>

#include "absl/strings/str_replace.h"
#include "format/attributes.h"
#include "json.h"
#include "tensorslice/catalog.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {
namespace {

std::string QuoteBareWordsAfter(std::string_view mark, std::string_view text) {
  constexpr std::array<std::string_view, 3> kWords = {"NaN", "Infinity", "-Infinity"};
  std::string quoted;
  bool is_in_string = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(
        kWords, [&](auto known) { return !is_in_string && text.starts_with(known); });
    if (word != kWords.end()) {
      absl::StrAppendFormat(&quoted, R"("%s%s")", mark, *word);
      text.remove_prefix(word->size());
      continue;
    }
    if (text.front() == '"') is_in_string = !is_in_string;
    const std::string_view next = text.substr(0, text.front() == '\\' ? 2 : 1);
    quoted += next;
    text.remove_prefix(next.size());
  }
  return quoted;
}

}  // namespace

std::string QuoteBareWords(std::string_view attributes) {
  return QuoteBareWordsAfter("", attributes);
}

absl::Status CheckAttributes(std::string_view attributes) {
  if (attributes.size() > kMaxAttributeBytes) {
    return Error(ErrorReason::kLimitExceeded,
                 "the attributes take %d bytes as JSON; the limit is %d", attributes.size(),
                 kMaxAttributeBytes);
  }
  const std::string text = QuoteBareWords(attributes);
  const absl::Status walked =
      WalkJson(HeaderSource(std::as_bytes(std::span(text))), 0, std::ssize(text),
               [](JsonPath path, const JsonValue& value) {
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
  const std::string quoted = QuoteBareWordsAfter(R"(\u0000)", text);
  int64_t values = 0;
  const auto count = [&](JsonPath path, const JsonValue& value) {
    ++values;
    if (!path.empty() || value.kind == JsonValue::Kind::kObject) return absl::OkStatus();
    return Error(ErrorReason::kDamagedFile, "the JSON is not an object");
  };
  TS_RETURN_IF_ERROR(
      WalkJson(HeaderSource(std::as_bytes(std::span(quoted))), 0, std::ssize(quoted), count));
  TS_RETURN_IF_ERROR(file.Reserve(kBytesOfAMember * values));
  return nlohmann::json::parse(quoted);
}

std::optional<std::string> EncodeAttributes(const nlohmann::json& attributes) {
  if (!attributes.is_object() || attributes.empty()) return "";
  std::string text =
      absl::StrReplaceAll(attributes.dump(), {{R"("\u0000NaN")", "NaN"},
                                              {R"("\u0000Infinity")", "Infinity"},
                                              {R"("\u0000-Infinity")", "-Infinity"}});
  return text.size() <= kMaxAttributeBytes ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace tensorslice::format
