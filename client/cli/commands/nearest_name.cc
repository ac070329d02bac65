#include "commands/nearest_name.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

// Counts the letters to add, drop, change or swap. Another case costs half as much.
size_t EditDistance(std::string_view a, std::string_view b) {
  constexpr size_t kEdit = 2;
  std::vector<size_t> row(b.size() + 1);
  for (size_t j = 0; j < row.size(); ++j) row[j] = j * kEdit;
  std::vector<size_t> above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> two_above = std::exchange(above, row);
    row[0] = i * kEdit;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool is_alike = absl::ascii_tolower(a[i - 1]) == absl::ascii_tolower(b[j - 1]);
      const size_t change = a[i - 1] == b[j - 1] ? 0 : is_alike ? 1 : kEdit;
      row[j] = std::min({above[j] + kEdit, row[j - 1] + kEdit, above[j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + kEdit);
    }
  }
  return row.back();
}

// Leaving out the folders in front, putting "./" there, or adding the file's extension, is one
// mistake.
size_t Distance(const std::string& typed, const std::string& known) {
  const bool is_one_mistake =
      known.ends_with('/' + typed) || typed == "./" + known || typed.starts_with(known + '.');
  return is_one_mistake ? 1 : EditDistance(typed, known);
}

}  // namespace

// The mistake may be anywhere, so one page is listed for each of several prefixes, longest first.
std::string SuggestName(const std::string& name, const Context& context) {
  const absl::Time deadline = absl::Now() + absl::Seconds(1);
  const size_t folder = name.rfind('/') + 1;
  const std::set<size_t, std::greater<>> lengths = {name.size() - std::min<size_t>(name.size(), 3),
                                                    (folder + name.size()) / 2, folder,
                                                    name.find('/') + 1, 0};
  std::pair<size_t, std::string> best(std::max<size_t>(name.size() / 2, 2) + 1, "");
  for (const size_t length : lengths) {
    for (const bool shallow : {true, false}) {
      const ListQuery query{
          .prefix = name.substr(0, length), .shallow = shallow, .names_only = true};
      const Listing page =
          context.client.List(query, {.timeout = deadline - absl::Now()}).value_or(Listing());
      for (const auto* names : {&page.names, &page.folders}) {
        for (const std::string& known : *names) {
          if (known != name && absl::Now() < deadline)
            best = std::min(best, {Distance(name, known), known});
        }
      }
    }
    if (best.first <= 2 && !best.second.empty()) break;
  }
  return best.second.empty() ? "" : "; did you mean " + Quote(best.second) + '?';
}

absl::Status ExplainMiss(const absl::Status& status, const std::string& name, bool may_be_file,
                         const Context& context) {
  const bool looks_like_path = DetailsOf(status).reason == ErrorReason::kInvalidName &&
                               (name.starts_with("./") || name.ends_with('/'));
  if (looks_like_path && name.ends_with('/')) {
    return Error(ErrorReason::kInvalidName,
                 "%s is a folder's name; 'ls' lists its tensors, and -o FILE.npz saves them all",
                 Quote(name));
  }
  if (!absl::IsNotFound(status) && !looks_like_path) return status;
  if (std::error_code ignored; may_be_file && std::filesystem::is_regular_file(name, ignored)) {
    return Error(ErrorReason::kNotFound,
                 "the server has no tensor named %s; to send the local file, write %s", Quote(name),
                 Quote("@" + name));
  }
  if (DetailsOf(status).reason != ErrorReason::kNotFound && !looks_like_path) return status;
  return Error(DetailsOf(status).reason, "%s%s", status.message(), SuggestName(name, context));
}

}  // namespace tensorslice::cli
