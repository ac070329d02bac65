// `ls`, which prints each page as it arrives.
#include <algorithm>
#include <iostream>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "commands/commands.h"
#include "commands/name_pattern.h"
#include "commands/nearest_name.h"
#include "output/report.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

// Turns pages into rows. What lies deeper than the command's depth becomes a row for its folder.
class Rows {
 public:
  Rows(const ListCommand& command, const NamePattern& pattern)
      : depth_(command.depth), prefix_(pattern.prefix()) {}

  // The last folder may go on in the next page, so its row is held back until the folder ends.
  std::vector<ListRow> Of(const Listing& page) {
    std::vector<ListRow> rows;
    for (const TensorInfo& tensor : page.tensors) Add({tensor.name, tensor}, rows);
    for (const std::string& name : page.names) Add({name}, rows);
    if (page.next_page_token.empty()) EndFolder(rows);
    return rows;
  }

 private:
  // A prefix that names a folder counts as if it ended in '/'.
  std::string FolderOf(const std::string& name) const {
    if (!depth_) return "";
    size_t end = name.starts_with(prefix_ + '/') ? prefix_.size() + 1 : prefix_.rfind('/') + 1;
    for (int64_t level = 0; level < *depth_; ++level) {
      end = name.find('/', end) + 1;
      if (end == 0) return "";
    }
    return name.substr(0, end);
  }

  void Add(ListRow row, std::vector<ListRow>& rows) {
    const std::string folder = FolderOf(row.name);
    if (folder_ && folder_->name != folder) EndFolder(rows);
    if (folder.empty()) return rows.push_back(std::move(row));
    if (!folder_) folder_ = ListRow{folder};
    ++folder_->count;
    if (row.tensor)
      folder_->bytes =
          CheckedAdd(folder_->bytes, row.tensor->spec.byte_count()).value_or(INT64_MAX);
  }

  void EndFolder(std::vector<ListRow>& rows) {
    if (folder_) rows.push_back(*std::exchange(folder_, std::nullopt));
  }

  const std::optional<int64_t> depth_;
  const std::string prefix_;
  std::optional<ListRow> folder_;
};

}  // namespace

absl::Status RunList(const ListCommand& command, const Context& context) {
  const NamePattern pattern(command.pattern);
  Rows rows(command, pattern);
  ListReport report(command, context.settings.json);
  bool has_matched = false;
  TS_RETURN_IF_ERROR(ForEachPage(
      pattern, {.names_only = command.names_only && !command.skipped}, context,
      [&](const Listing& page) {
        has_matched |= !page.tensors.empty() || !page.names.empty() || !page.problems.empty();
        report.Add(rows.Of(page), page);
        return std::cout.flush() ? absl::OkStatus()
                                 : absl::DataLossError("cannot write to standard output");
      }));
  report.Finish();
  if (!has_matched && !pattern.text().empty()) {
    std::cerr << "tensorslice: nothing matches " << Quote(pattern.text())
              << (pattern.is_glob() ? pattern.HintOnMiss() : SuggestName(pattern.text(), context))
              << '\n';
  }
  return absl::OkStatus();
}

// A shell is waiting, and would print an error into the middle of the line.
absl::Status CompleteName(const std::string& start, const Context& context) {
  const ListQuery query{.prefix = start, .shallow = true, .names_only = true};
  const absl::Time deadline = absl::Now() + absl::Seconds(2);
  Listing page;
  size_t count = 0;
  do {
    ListQuery next = query;
    next.page_token = page.next_page_token;
    page = context.client.List(next, {.timeout = deadline - absl::Now()}).value_or(Listing());
    for (const auto* names : {&page.folders, &page.names}) {
      for (const std::string& name : *names) {
        if (Escape(name) == name) std::cout << name << '\n';
      }
      count += names->size();
    }
  } while (!page.next_page_token.empty() && count < 10'000);
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
