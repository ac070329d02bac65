#include "arguments/id_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "arguments/values.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kSeparators = " \t\r\n,;|";
constexpr std::string_view kQuotesAndSeparators = "\"' \t\r\n,;|";
constexpr std::string_view kMissingId = "an id is missing between the quotes";

std::string_view Strip(std::string_view text, std::string_view unwanted) {
  text.remove_prefix(std::min(text.find_first_not_of(unwanted), text.size()));
  return text.substr(0, text.find_last_not_of(unwanted) + 1);
}

// Removes the text before `end`, which may lie past it, and returns what it removed.
std::string_view TakeUpTo(std::string_view& rest, size_t end) {
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(taken.size());
  return taken;
}

std::string_view TakeLine(std::string_view& rest) {
  const std::string_view line = TakeUpTo(rest, rest.find_first_of("\r\n"));
  TakeUpTo(rest, rest.starts_with("\r\n") ? 2 : 1);
  return line;
}

// Removes the separators in front, and returns how many cells of a table they would end.
int64_t TakeSeparators(std::string_view& rest) {
  return std::ranges::count_if(TakeUpTo(rest, rest.find_first_not_of(kSeparators)),
                               [](char c) { return !absl::ascii_isspace(c); });
}

// Removes the word in front, and returns it without its quotes. Quotes keep separators in a word.
std::string_view TakeWord(std::string_view& rest) {
  const bool is_quoted = rest.starts_with('"') || rest.starts_with('\'');
  const size_t close = is_quoted ? rest.find(rest.front(), 1) : 0;
  const std::string_view word = TakeUpTo(rest, rest.find_first_of(kSeparators, close));
  return is_quoted && close == word.size() - 1 ? Strip(word.substr(1, close - 1), kBlanks) : word;
}

// What a spreadsheet writes for a formula that failed is a cell, though it starts with '#'.
std::string_view WithoutComment(std::string_view line) {
  constexpr std::array kFailures = {"#N/A",  "#REF!",  "#VALUE!", "#DIV/0!", "#NAME?",
                                    "#NUM!", "#NULL!", "#SPILL!", "#CALC!",  "#ERROR!"};
  const std::string_view comment = line.substr(std::min(line.find('#'), line.size()));
  const auto starts_comment = [&](const char* word) { return comment.starts_with(word); };
  if (!std::ranges::any_of(kFailures, starts_comment)) line.remove_suffix(comment.size());
  return Strip(line, kBlanks);
}

// Returns whether the text is like "1,234" or "-12 345 678", with any of `marks` between groups.
bool MayHaveThousandsSeparators(std::string_view text, std::string_view marks) {
  constexpr size_t kGroupBytes = 4;
  constexpr size_t kMaxGroups = 4;
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  if (text.size() <= kGroupBytes || text.size() >= kMaxGroups * kGroupBytes ||
      text.size() % kGroupBytes == 0 || text.starts_with('0'))
    return false;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool starts_group = (text.size() - i) % kGroupBytes == 0;
    if (starts_group ? marks.find(text[i]) == std::string_view::npos
                     : !absl::ascii_isdigit(text[i]))
      return false;
  }
  return true;
}

// Returns whether a number such as "1.23E+05" leaves out its last digits.
bool MayBeRounded(std::string_view number) {
  const std::string_view mantissa = number.substr(0, number.find_first_of("eE"));
  const size_t point = mantissa.find('.');
  const int64_t decimals = point == std::string_view::npos ? 0 : mantissa.size() - point - 1;
  int64_t exponent = 0;
  return mantissa.size() < number.size() &&
         absl::SimpleAtoi(std::string(number.substr(mantissa.size() + 1)), &exponent) &&
         exponent > decimals;
}

// Parses an integer, or a whole number that is written as a float, as numpy.savetxt and pandas do.
// `advice` ends the error for a word that is neither.
absl::StatusOr<int64_t> ParseId(std::string_view word, std::string_view advice) {
  if (const std::optional<int64_t> id = ParseNumber<int64_t>(word)) return *id;
  if (word.empty()) return Invalid("%s", kMissingId);
  if (MayHaveThousandsSeparators(word, "., '"))
    return Invalid("%s may have a thousands separator; write ids in digits alone", Quote(word));
  const double real = ParseNumber<double>(word).value_or(NAN);
  if (!(std::abs(real) < 0x1p53) || real != std::trunc(real))
    return Invalid("%s is not an integer%s", Quote(word), advice);
  if (MayBeRounded(word.substr(word.starts_with('+') ? 1 : 0)))
    return Invalid("%s may have been rounded; write ids with all their digits", Quote(word));
  return static_cast<int64_t>(real);
}

// Returns whether `words` can be taken for a title. Those with a digit might hold ids, and the
// ones below are values of a column rather than its name.
bool IsTitle(std::string_view words) {
  constexpr std::array kValues = {"nan", "null", "none", "nil",   "na",  "<na>", "n/a",
                                  "\\n", "nat",  "true", "false", "inf", "-inf"};
  const auto is_letter = [](char c) { return absl::ascii_isalpha(c) || !absl::ascii_isascii(c); };
  return std::ranges::any_of(words, is_letter) && !words.starts_with('#') &&
         std::ranges::none_of(words, absl::ascii_isdigit) &&
         std::ranges::count(kValues, absl::AsciiStrToLower(std::string(words))) == 0;
}

// Gathers the ids of a text line by line, and refuses what could be read in two ways. The ids are
// one column, or one list that commas carry over the ends of lines.
class IdLines {
 public:
  // If the text is `in_brackets`, its lines are one list and have no title.
  explicit IdLines(bool in_brackets) : in_brackets_(in_brackets) {}

  absl::Status Add(int64_t number, std::string_view text) {
    const Line line{number, WithoutComment(text)};
    if (Strip(line.text, kSeparators).empty()) return absl::OkStatus();
    const std::string_view words = Strip(line.text, kQuotesAndSeparators);
    if (MayBeTitle() && IsTitle(words)) return AddTitle(line);
    if (MayBeTitle() && words.empty()) {
      empty_cell_ = line;
      return absl::OkStatus();
    }
    const absl::Status status = AddIds(line);
    return status.ok() ? status : WithContext(status, absl::StrFormat("line %d", number));
  }

  absl::StatusOr<IndexList> Finish() && {
    if (in_brackets_) return std::move(ids_);
    if (empty_cell_) return Invalid("line %d: %s", empty_cell_->number, kMissingId);
    if (title_ && ids_.empty())
      return Refuse(*title_, "is no id, and none follows; if it is a title, start it with #");
    // On a line of its own, "100,200" is a list. No list is written "1,000".
    if (grouped_ && (title_ || line_count_ > 1 || HasPaddedGroup(grouped_->text))) {
      return Refuse(*grouped_,
                    "may be one id or several; write an id a line, without thousands separators");
    }
    const bool is_table = line_count_ > 1
                              ? !is_carried_on_ || (is_even_ && last_.text.ends_with(','))
                              : title_ && CellsOf(title_->text) > 1;
    if (wide_ && is_table) {
      return Refuse(*wide_,
                    absl::StrFormat("may be a row in a table of %d columns; keep only the "
                                    "column of ids, or if all are ids, put them on one line",
                                    wide_->id_count));
    }
    if (shifted_ && !wide_) return Refuse(*shifted_, "is in another column than the ids above it");
    return std::move(ids_);
  }

 private:
  struct Line {
    int64_t number = 0;
    std::string_view text;
    int64_t first_column = 0;
    int64_t id_count = 0;
  };

  static absl::Status Refuse(const Line& line, std::string_view problem) {
    return Invalid("line %d: %s %s", line.number, Quote(line.text), problem);
  }

  static int64_t CellsOf(std::string_view text) {
    return 1 + std::ranges::count_if(
                   text, [](char c) { return c == ',' || c == ';' || c == '|' || c == '\t'; });
  }

  static bool HasPaddedGroup(std::string_view text) {
    return text.find(",0") != std::string_view::npos || text.find(" 0") != std::string_view::npos;
  }

  // Excel's "sep=," is no word.
  static bool IsOneWord(std::string_view text) {
    return !text.starts_with("sep=") &&
           Strip(text, kQuotesAndSeparators).find_first_of(kSeparators) == std::string_view::npos;
  }

  bool MayBeTitle() const { return !in_brackets_ && ids_.empty(); }

  absl::Status AddTitle(const Line& line) {
    if (title_ && title_->number + 1 == line.number && IsOneWord(title_->text) &&
        IsOneWord(line.text)) {
      return Refuse(line, "is not an integer; if the line is a title, start it with #");
    }
    title_ = line;
    empty_cell_.reset();
    return absl::OkStatus();
  }

  absl::Status AddIds(Line line) {
    std::string_view rest = line.text;
    line.first_column = TakeSeparators(rest);
    for (; !rest.empty(); ++line.id_count) {
      const char* advice = line.id_count > 0 ? "; keep only the column of ids"
                           : MayBeTitle()    ? "; if the line is a title, start it with #"
                                             : "";
      TS_ASSIGN_OR_RETURN(const int64_t id, ParseId(TakeWord(rest), advice));
      ids_.push_back(id);
      TS_RETURN_IF_ERROR(CheckIdCount(std::ssize(ids_)));
      if (TakeSeparators(rest) > 1 && !rest.empty())
        return Invalid("an id is missing before %s", Quote(rest));
    }
    if (!grouped_ && MayHaveThousandsSeparators(Strip(line.text, kSeparators), ", "))
      grouped_ = line;
    if (!wide_ && line.id_count > 1) wide_ = line;
    if (line_count_++ > 0) {
      is_carried_on_ &= last_.text.ends_with(',');
      is_even_ &= line.id_count == last_.id_count;
      if (!shifted_ && line.first_column != last_.first_column) shifted_ = line;
    }
    last_ = line;
    return absl::OkStatus();
  }

  const bool in_brackets_;
  IndexList ids_;
  std::optional<Line> title_;       // The last title, if there are several.
  std::optional<Line> empty_cell_;  // An empty cell below the last title.

  // Facts about the lines that have ids.
  int64_t line_count_ = 0;
  Line last_;
  bool is_carried_on_ = true;    // Each line but the last ends in a comma.
  bool is_even_ = true;          // All lines have as many ids.
  std::optional<Line> wide_;     // The first line with several ids.
  std::optional<Line> grouped_;  // The first line that may have thousands separators.
  std::optional<Line> shifted_;  // The first line that starts in another column.
};

}  // namespace

absl::Status CheckIdCount(int64_t count) {
  if (count <= kMaxListEntries) return absl::OkStatus();
  return Invalid("it has more than the limit of %d ids", kMaxListEntries);
}

absl::StatusOr<IndexList> ParseIdText(std::string_view text) {
  if (text.find('\0') != std::string_view::npos)
    return Invalid("it is neither a .npy file nor UTF-8 text; save it as one of those");
  const std::string_view whole = Strip(text, kBlanks);
  bool in_brackets = false;
  if (whole.ends_with(']') || whole.ends_with(')')) {
    absl::StatusOr<Index> printed = ParseIndex(absl::StrFormat("%s,", whole));
    if (printed.ok() && printed->size() == 1) {
      if (auto* list = std::get_if<IndexList>(&printed->front())) return std::move(*list);
    }
    in_brackets = whole.starts_with('[') || whole.starts_with('(');
    if (in_brackets) text = whole.substr(1, whole.size() - 2);
  }
  IdLines lines(in_brackets);
  for (int64_t number = 1; !text.empty(); ++number)
    TS_RETURN_IF_ERROR(lines.Add(number, TakeLine(text)));
  return std::move(lines).Finish();
}

}  // namespace tensorslice::cli
