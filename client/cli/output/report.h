// Prints the server's answers to standard output, for people or as one line of JSON.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "invocation.h"
#include "tensorslice/batch.h"
#include "tensorslice/catalog.h"

namespace tensorslice::cli {

void Report(const TensorInfo& tensor, bool json);
void Report(const ServerInfo& server, bool json);
void ReportGroup(const std::string& name, const std::string& attributes, bool json);
void ReportRemoval(const std::string& name, bool json);

// Prints one line in the columns of a tensor's report.
void PrintField(std::string_view name, std::string_view value);

// A tensor, a bare name, or if it has a count, a folder.
struct ListRow {
  std::string name;
  std::optional<TensorInfo> tensor;
  int64_t count = 0;
  int64_t bytes = 0;
};

// Prints a listing a page at a time, except that JSON is one line at the end.
class ListReport {
 public:
  ListReport(const ListCommand& command, bool json)
      : skipped_(command.skipped), names_only_(command.names_only), json_(json) {}

  void Add(const std::vector<ListRow>& rows, const Listing& page);
  void Finish() const;

 private:
  void PrintTable(const std::vector<ListRow>& rows);
  void PrintJson() const;

  const bool skipped_;
  const bool names_only_;
  const bool json_;
  size_t type_width_ = 0;  // Columns only ever widen.
  size_t shape_width_ = 0;
  std::vector<ListRow> rows_;         // Kept only for JSON.
  std::vector<StoreProblem> faults_;  // Kept only for JSON.
  std::vector<StoreProblem> hidden_;  // Files whose names are served from another file.
  size_t problem_count_ = 0;
};

}  // namespace tensorslice::cli
