#include "ids.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "arguments.h"
#include "format/npy.h"
#include "streams.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cli {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kSeparators = " \t\r\n,;|";

template <typename... Args>
absl::Status InvalidIds(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

absl::Status CheckCount(int64_t count) {
  if (count <= kMaxListEntries) return absl::OkStatus();
  return InvalidIds("it has more than the limit of %d ids", kMaxListEntries);
}

std::string_view Strip(std::string_view text, std::string_view unwanted) {
  text.remove_prefix(std::min(text.find_first_not_of(unwanted), text.size()));
  return text.substr(0, text.find_last_not_of(unwanted) + 1);
}

// Removes the text up to the first of `ends` and that character, and returns the text.
std::string_view TakeUntil(std::string_view& rest, std::string_view ends) {
  const std::string_view taken = rest.substr(0, rest.find_first_of(ends));
  rest.remove_prefix(taken.size());
  rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest.size()));
  return taken;
}

// Parses an integer, or a whole number that is written as a float, as numpy.savetxt and pandas do.
std::optional<int64_t> ParseId(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  const auto parse = [word](auto& value) {
    const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
    return error == std::errc() && end == word.end();
  };
  if (int64_t id = 0; parse(id)) return id;
  if (double real = 0; parse(real) && std::abs(real) < 0x1p53 && real == std::trunc(real)) {
    return static_cast<int64_t>(real);
  }
  return std::nullopt;
}

// Returns whether `line` can be taken for a column's title. A line with a digit might hold ids, and
// the words below are values of a column rather than its name.
bool IsTitle(std::string_view line) {
  constexpr std::array kValues = {"nan", "null", "none", "na", "n/a", "true", "false", "inf"};
  return std::ranges::none_of(line, absl::ascii_isdigit) &&
         std::ranges::count(kValues, absl::AsciiStrToLower(std::string(line))) == 0;
}

// Returns whether the line is like "1,234" or "12 345 678".
bool MayHaveThousandsSeparators(std::string_view line) {
  constexpr size_t kGroupBytes = 4;
  constexpr size_t kMaxGroups = 4;
  if (line.size() <= kGroupBytes || line.size() >= kMaxGroups * kGroupBytes) return false;
  for (size_t i = 0; i < line.size(); ++i) {
    const bool starts_group = (line.size() - i) % kGroupBytes == 0;
    if (starts_group ? line[i] != ',' && line[i] != ' ' : !absl::ascii_isdigit(line[i])) {
      return false;
    }
  }
  return true;
}

// Gathers the ids of a text line by line, and notices what could be read in two ways.
class IdLines {
 public:
  // If the text is `in_brackets`, its lines are one list and have no title.
  explicit IdLines(bool in_brackets) : in_brackets_(in_brackets) {}

  absl::Status Add(int64_t number, std::string_view line) {
    line = Strip(line.substr(0, line.find('#')), kBlanks);
    const std::string_view content = Strip(Strip(line, kSeparators), "\"'");
    if (content.empty()) return absl::OkStatus();
    const bool may_be_title = !in_brackets_ && ids_.empty();
    if (may_be_title && IsTitle(content)) {
      titled_columns_ =
          1 + std::ranges::count_if(line, [](char c) { return c == ',' || c == ';' || c == '\t'; });
      return absl::OkStatus();
    }
    const size_t before = ids_.size();
    for (std::string_view rest = content; !rest.empty();) {
      const std::string_view word = Strip(TakeUntil(rest, kSeparators), "\"'");
      if (word.empty()) continue;
      const std::optional<int64_t> id = ParseId(word);
      if (!id) {
        const char* advice = ids_.size() > before ? "; keep only the column of ids"
                             : may_be_title       ? "; if the line is a title, start it with #"
                                                  : "";
        return InvalidIds("line %d: %s is not an integer%s", number, Quote(word), advice);
      }
      ids_.push_back(*id);
      TS_RETURN_IF_ERROR(CheckCount(std::ssize(ids_)));
    }
    const size_t width = ids_.size() - before;
    if (line_count_++ == 0) columns_ = width;
    if (width != columns_ || line.ends_with(',')) columns_ = 0;
    if (MayHaveThousandsSeparators(content)) grouped_ = {number, content};
    return absl::OkStatus();
  }

  absl::StatusOr<IndexList> Finish() && {
    if (in_brackets_ || (line_count_ < 2 && columns_ != titled_columns_)) return std::move(ids_);
    if (grouped_) {
      return InvalidIds(
          "line %d: %s may be one id or several; write an id a line, without thousands separators",
          grouped_->first, Quote(grouped_->second));
    }
    if (columns_ > 1) {
      return InvalidIds(
          "it is a table of %d columns; keep only the column of ids, or if all are ids, "
          "put them on one line",
          columns_);
    }
    return std::move(ids_);
  }

 private:
  const bool in_brackets_;
  IndexList ids_;
  int64_t line_count_ = 0;  // Counts only the lines that have ids.
  size_t columns_ = 0;      // The ids on each such line if they are like a table's rows, or else 0.
  size_t titled_columns_ = 0;  // How many columns the last title line names.
  // The number and text of the last line that may have thousands separators.
  std::optional<std::pair<int64_t, std::string_view>> grouped_;
};

absl::StatusOr<IndexList> ParseIdText(std::string_view text) {
  const std::string_view whole = Strip(text, kBlanks);
  const bool in_brackets = whole.ends_with(']') || whole.ends_with(')');
  if (in_brackets) {
    absl::StatusOr<Index> printed = ParseIndex(absl::StrFormat("%s,", whole));
    if (printed.ok() && printed->size() == 1) {
      if (auto* list = std::get_if<IndexList>(&printed->front())) return std::move(*list);
    }
    if (whole.starts_with('[') || whole.starts_with('(')) text = whole.substr(1, whole.size() - 2);
  }
  IdLines lines(in_brackets);
  for (int64_t number = 1; !text.empty(); ++number) {
    TS_RETURN_IF_ERROR(lines.Add(number, TakeUntil(text, "\r\n")));
  }
  return std::move(lines).Finish();
}

absl::StatusOr<IndexList> ParseIdArray(std::span<const std::byte> file) {
  TS_ASSIGN_OR_RETURN(const format::StoredTensor stored,
                      format::ParseNpy(format::HeaderSource(file)));
  const TensorSpec& spec = stored.layout.spec;
  const TypeKind kind = TraitsOf(spec.type()).kind;
  if (spec.element_count() == 0) return IndexList();  // np.array([]) has the type float64.
  if (spec.rank() > 1 || (kind != TypeKind::kSigned && kind != TypeKind::kUnsigned)) {
    return InvalidIds("it holds %s, and ids are integers along one axis", spec.ToString());
  }
  TS_RETURN_IF_ERROR(CheckCount(spec.element_count()));
  TS_ASSIGN_OR_RETURN(
      const TensorView view,
      TensorView::Make(stored.layout, file.subspan(stored.byte_offset, spec.byte_count())));
  std::vector<std::byte> dense(spec.byte_count());
  view.ReadDense(0, dense);

  const int width = ByteWidth(spec.type());
  const int unused_bits = 64 - 8 * width;
  IndexList ids(spec.element_count());
  for (size_t i = 0; i < ids.size(); ++i) {
    std::memcpy(&ids[i], &dense[i * width], width);
    if (kind == TypeKind::kSigned) {
      ids[i] = ids[i] << unused_bits >> unused_bits;
    } else if (ids[i] < 0) {
      return InvalidIds("the id %d is past every axis", static_cast<uint64_t>(ids[i]));
    }
  }
  return ids;
}

}  // namespace

absl::StatusOr<IndexList> ReadIds(const std::string& path) {
  TS_ASSIGN_OR_RETURN(const std::string bytes, ReadText(path, kMaxIndexFileBytes));
  absl::StatusOr<IndexList> ids = format::LooksLikeNpy(bytes)
                                      ? ParseIdArray(std::as_bytes(std::span(bytes)))
                                      : ParseIdText(bytes);
  if (ids.ok()) return ids;
  return WithContext(ids.status(), path == "-" ? "standard input" : Quote(path));
}

absl::StatusOr<Index> TakeAlong(IndexList ids, int64_t axis) {
  if (axis < -kMaxRank || axis >= kMaxRank) {
    return InvalidIds("--axis: no tensor has an axis %d; the rank is at most %d", axis, kMaxRank);
  }
  Index index(std::abs(axis), Slice{});
  if (axis >= 0) {
    index.emplace_back(std::move(ids));
  } else {
    index.front() = std::move(ids);
    index.emplace(index.begin(), Ellipsis{});
  }
  return index;
}

}  // namespace tensorslice::cli
