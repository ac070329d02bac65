#include "json.h"

#include <algorithm>
#include <charconv>
#include <istream>
#include <nlohmann/json.hpp>
#include <optional>
#include <streambuf>
#include <utility>
#include <vector>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

using Json = nlohmann::json;
using Kind = JsonValue::Kind;
using Visitor = absl::FunctionRef<absl::Status(JsonPath, const JsonValue&)>;

constexpr size_t kMaxDepth = 128;
constexpr size_t kLongKeyBytes = 1024;

// Hands the text to the parser, and reserves memory for the longest stretch without a value. An
// error ends the text.
class TextBlocks final : public std::streambuf {
 public:
  TextBlocks(const HeaderSource& file, int64_t offset, int64_t bytes)
      : file_(file), next_(offset), end_(offset + bytes) {}

  const absl::Status& status() const { return status_; }
  void NoteValue() { stretch_ = std::ssize(block_); }

 private:
  int_type underflow() override {
    if (status_.ok() && next_ < end_) status_ = ReadBlock();
    return gptr() < egptr() ? traits_type::to_int_type(*gptr()) : traits_type::eof();
  }

  absl::Status ReadBlock() {
    constexpr int64_t kBlockBytes = 16 << 10;
    constexpr int64_t kCopies = 6;  // The parser has two that grow by doubling, and so may we.
    const int64_t bytes = std::min(kBlockBytes, end_ - next_);
    stretch_ += bytes;
    if (stretch_ > longest_) {
      TS_RETURN_IF_ERROR(file_.Reserve(kCopies * (stretch_ - longest_)));
      longest_ = stretch_;
    }
    TS_ASSIGN_OR_RETURN(
        block_, file_.Read(next_, std::min<int64_t>(bytes + JsonEscape::kMaxBytes, end_ - next_)));
    size_t end = bytes;  // The block ends after its last escape, and never within one.
    for (size_t at = block_.find('\\'); std::cmp_less(at, bytes); at = block_.find('\\', at)) {
      const JsonEscape escape = JsonEscape::At(std::string_view(block_).substr(at));
      if (escape.is_lone_surrogate) std::ranges::copy(JsonEscape::kReplacement, &block_[at]);
      at += escape.text.size();
      end = std::max(end, at);
    }
    next_ += static_cast<int64_t>(end);
    setg(block_.data(), block_.data(), block_.data() + end);
    return absl::OkStatus();
  }

  const HeaderSource& file_;
  int64_t next_;
  const int64_t end_;
  std::string block_;
  int64_t stretch_ = 0;
  int64_t longest_ = 0;
  absl::Status status_;
};

class Walker final : public Json::json_sax_t {
 public:
  Walker(const HeaderSource& file, TextBlocks& text, Visitor visit)
      : file_(file), text_(text), visit_(visit) {}

  const absl::Status& status() const { return status_; }

  bool null() override { return Visit({}); }
  bool boolean(bool) override { return Visit({}); }
  bool binary(binary_t&) override { return Visit({}); }
  bool number_float(number_float_t, const string_t&) override { return Visit({}); }
  bool number_integer(number_integer_t) override { return Visit({}); }  // Only negative ones.
  bool number_unsigned(number_unsigned_t value) override {
    if (!std::in_range<int64_t>(value)) return Visit({});
    return Visit({.kind = Kind::kCount, .count = static_cast<int64_t>(value)});
  }
  bool string(string_t& text) override { return Visit({.kind = Kind::kString, .text = text}); }

  bool start_object(size_t) override { return Enter(Kind::kObject); }
  bool start_array(size_t) override { return Enter(Kind::kArray); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }
  bool key(string_t& text) override {
    // The keys on the way to a value are all kept, so the longest stretch does not cover them.
    status_ = text.size() > kLongKeyBytes ? file_.Reserve(std::ssize(text)) : absl::OkStatus();
    path_.back() = text;
    return status_.ok();
  }

  bool parse_error(size_t position, const std::string& token, const Json::exception&) override {
    constexpr size_t kShownBytes = 20;
    status_ = Error(ErrorReason::kDamagedFile, "the JSON is damaged at byte %d, near %s", position,
                    Quote(token.substr(token.size() - std::min(token.size(), kShownBytes))));
    return false;
  }

 private:
  bool Visit(const JsonValue& value) {
    text_.NoteValue();
    status_ = visit_(path_, value);
    return status_.ok();
  }

  bool Enter(Kind kind) {
    if (path_.size() == kMaxDepth) {
      status_ = Error(ErrorReason::kDamagedFile, "the JSON is nested over %d deep", kMaxDepth);
      return false;
    }
    if (!Visit({.kind = kind})) return false;
    path_.emplace_back();
    return true;
  }

  bool Leave() {
    path_.pop_back();
    return true;
  }

  const HeaderSource& file_;
  TextBlocks& text_;
  Visitor visit_;
  std::vector<std::string> path_;
  absl::Status status_;
};

// Returns the number of the \uXXXX at the front of `text`, if there is one.
std::optional<uint16_t> CodeUnitAt(std::string_view text) {
  if (text.size() < 6 || !text.starts_with(R"(\u)")) return std::nullopt;
  uint16_t unit = 0;
  const char* const end = text.data() + 6;
  return std::from_chars(&text[2], end, unit, 16).ptr == end ? std::optional(unit) : std::nullopt;
}

}  // namespace

JsonEscape JsonEscape::At(std::string_view rest) {
  const auto is_high = [](uint16_t unit) { return unit >= 0xD800 && unit < 0xDC00; };
  const auto is_low = [](uint16_t unit) { return unit >= 0xDC00 && unit < 0xE000; };
  const std::optional<uint16_t> first = CodeUnitAt(rest);
  if (!first) return {rest.substr(0, 2)};
  if (is_high(*first) && is_low(CodeUnitAt(rest.substr(6)).value_or(0)))
    return {rest.substr(0, kMaxBytes)};
  return {rest.substr(0, 6), is_high(*first) || is_low(*first)};
}

absl::Status WalkJson(const HeaderSource& file, int64_t offset, int64_t bytes, Visitor visit) {
  TextBlocks text(file, offset, bytes);
  Walker walker(file, text, visit);
  std::istream stream(&text);
  Json::sax_parse(stream, &walker);
  return text.status().ok() ? walker.status() : text.status();
}

std::string QuoteJson(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tensorslice::format
