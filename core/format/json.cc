#include "json.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

using Json = nlohmann::json;
using Kind = JsonValue::Kind;
using Visitor = absl::FunctionRef<absl::Status(JsonPath, const JsonValue&)>;

constexpr size_t kMaxDepth = 128;

class Walker final : public Json::json_sax_t {
 public:
  explicit Walker(Visitor visit) : visit_(visit) {}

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
    path_.back() = text;
    return true;
  }

  bool parse_error(size_t position, const std::string& token, const Json::exception&) override {
    constexpr size_t kShownBytes = 20;
    status_ = Error(ErrorReason::kDamagedFile, "the JSON is damaged at byte %d, near %s", position,
                    Quote(token.substr(token.size() - std::min(token.size(), kShownBytes))));
    return false;
  }

 private:
  bool Visit(const JsonValue& value) {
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

  Visitor visit_;
  std::vector<std::string> path_;
  absl::Status status_;
};

}  // namespace

absl::Status WalkJson(std::string_view text, Visitor visit) {
  Walker walker(visit);
  Json::sax_parse(text, &walker);
  return walker.status();
}

std::string QuoteJson(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tensorslice::format
