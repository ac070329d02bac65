#include "output/report.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "format/attributes.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& value) {
  return value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

// NaN and the infinities, which JSON lacks, become strings.
Json ParseAttributes(const std::string& text) {
  if (text.empty() || !format::CheckAttributes(text).ok()) return Json::object();
  return Json::parse(format::QuoteBareWords(text));
}

void PrintAttributes(const Json& attributes) {
  for (std::string_view label = "attrs"; const auto& attribute : attributes.items()) {
    constexpr size_t kMaxShownBytes = 200;
    PrintField(std::exchange(label, ""),
               Escape(attribute.key() + " = " + attribute.value().dump(), kMaxShownBytes));
  }
}

Json ToJson(const TensorInfo& tensor) {
  Json fields = {{"name", tensor.name},
                 {"dtype", tensor.spec.TypeName()},
                 {"shape", tensor.spec.shape()},
                 {"bytes", tensor.spec.byte_count()},
                 {"version", tensor.version}};
  if (tensor.weak_version) fields["weak_version"] = true;
  if (!tensor.dimension_names.empty()) fields["dims"] = tensor.dimension_names;
  if (!tensor.chunk_shape.empty()) fields["chunks"] = tensor.chunk_shape;
  if (Json attributes = ParseAttributes(tensor.attributes.value_or("")); !attributes.empty())
    fields["attrs"] = std::move(attributes);
  return fields;
}

Json ToJson(const StoreProblem& problem) {
  return {{"name", problem.name},
          {"reason", NameOf(DetailsOf(problem.error).reason)},
          {"message", std::string(problem.error.message())}};
}

template <typename Item>
Json ToJson(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(ToJson(item));
  return array;
}

}  // namespace

void PrintField(std::string_view name, std::string_view value) {
  std::cout << absl::StrFormat("%-9s%s\n", name, Escape(value));
}

void Report(const TensorInfo& tensor, bool json) {
  if (json) {
    std::cout << Dump(ToJson(tensor)) << '\n';
    return;
  }
  PrintField("name", tensor.name);
  PrintField("dtype", tensor.spec.TypeName());
  PrintField("shape", FormatShape(tensor.spec.shape()));
  PrintField("size", FormatBytes(tensor.spec.byte_count()));
  if (!tensor.version.empty())
    PrintField("version", tensor.version + (tensor.weak_version ? " (of its metadata alone)" : ""));
  if (!tensor.dimension_names.empty())
    PrintField("dims", absl::StrJoin(tensor.dimension_names, ", "));
  if (!tensor.chunk_shape.empty()) PrintField("chunks", FormatShape(tensor.chunk_shape));
  PrintAttributes(ParseAttributes(tensor.attributes.value_or("")));
}

void ReportGroup(const std::string& name, const std::string& attributes, bool json) {
  if (json) {
    std::cout << Dump({{"name", name}, {"attrs", ParseAttributes(attributes)}}) << '\n';
    return;
  }
  PrintField("name", name);
  PrintAttributes(ParseAttributes(attributes));
}

// A folder may hold any number of other files, so those are only counted.
void ListReport::Add(const std::vector<ListRow>& rows, const Listing& page) {
  problem_count_ += page.problems.size();
  if (json_ && !skipped_) rows_.insert(rows_.end(), rows.begin(), rows.end());
  if (!json_ && !skipped_) PrintTable(rows);
  for (const StoreProblem& problem : page.problems) {
    const auto& [name, error] = problem;
    if (!skipped_ && DetailsOf(error).reason == ErrorReason::kUnsupportedFormat) continue;
    if (json_) {
      faults_.push_back(problem);
    } else if (skipped_) {
      std::cout << Escape(absl::StrFormat("%s: %s", name, error.message())) << '\n';
    } else if (std::ranges::binary_search(page.tensors, name, {}, &TensorInfo::name) ||
               std::ranges::binary_search(page.names, name)) {
      hidden_.push_back(problem);
    } else {
      std::cerr << absl::StrFormat("tensorslice: %s cannot be served: %s\n", Quote(name),
                                   Escape(std::string(error.message())));
    }
  }
}

// The name comes last, where its length and its spaces disturb nothing.
void ListReport::PrintTable(const std::vector<ListRow>& rows) {
  const auto type_of = [](const ListRow& row) {
    return row.tensor ? row.tensor->spec.TypeName() : "folder";
  };
  const auto shape_of = [](const ListRow& row) {
    return row.tensor ? FormatShape(row.tensor->spec.shape())
                      : absl::StrFormat("%d tensor%s", row.count, row.count == 1 ? "" : "s");
  };
  for (const ListRow& row : names_only_ ? std::span<const ListRow>() : rows) {
    type_width_ = std::max(type_width_, type_of(row).size());
    shape_width_ = std::max(shape_width_, shape_of(row).size());
  }
  std::string text;
  for (const ListRow& row : rows) {
    if (!names_only_) {
      absl::StrAppendFormat(&text, "%-*s  %-*s  %10s  ", static_cast<int>(type_width_),
                            type_of(row), static_cast<int>(shape_width_), shape_of(row),
                            FormatBytes(row.tensor ? row.tensor->spec.byte_count() : row.bytes));
    }
    text.append(Escape(row.name)).push_back('\n');
  }
  std::cout << text;
}

void ListReport::PrintJson() const {
  Json all = {{"tensors", Json::array()}};
  for (const ListRow& row : rows_) {
    Json fields = row.tensor ? ToJson(*row.tensor) : Json{{"name", row.name}};
    if (row.count > 0) fields["tensors"] = row.count;
    if (row.count > 0 && !names_only_) fields["bytes"] = row.bytes;
    all[row.count > 0 ? "folders" : "tensors"].push_back(std::move(fields));
  }
  all["problems"] = ToJson(faults_);
  all["skipped"] = problem_count_;
  std::cout << Dump(skipped_ ? Json{{"problems", all["problems"]}} : all) << '\n';
}

void ListReport::Finish() const {
  if (json_) return PrintJson();
  if (!hidden_.empty()) {
    std::cerr << absl::StrFormat(
        "tensorslice: %s%s: %s\n", Quote(hidden_.front().name),
        hidden_.size() > 1 ? absl::StrFormat(", like %d more", hidden_.size() - 1) : "",
        Escape(std::string(hidden_.front().error.message())));
  }
  if (skipped_ || problem_count_ == 0) return;
  std::cerr << absl::StrFormat(
      "tensorslice: skipped %d that cannot be served; see 'ls --skipped'\n", problem_count_);
}

void Report(const ServerInfo& server, bool json) {
  const Json limits = {{"max_request_bytes", server.limits.max_request_bytes},
                       {"max_reply_bytes", server.limits.max_reply_bytes},
                       {"max_rank", server.limits.max_rank},
                       {"max_operations", server.limits.max_operations},
                       {"max_sources", server.limits.max_sources},
                       {"max_list_entries", server.limits.max_list_entries},
                       {"max_name_bytes", server.limits.max_name_bytes}};
  if (json) {
    std::cout << Dump({{"version", server.version},
                       {"device", server.device},
                       {"threads", server.threads},
                       {"limits", limits},
                       {"features", server.features}})
              << '\n';
    return;
  }
  PrintField("version", server.version);
  PrintField("device", server.device);
  PrintField("threads", std::to_string(server.threads));
  PrintField("features", absl::StrJoin(server.features, ", "));
  std::string_view label = "limits";
  for (const auto& limit : limits.items()) {
    PrintField(label, absl::StrFormat("%-18s%s", limit.key(), Dump(limit.value())));
    label = "";
  }
}

void ReportRemoval(const std::string& name, bool json) {
  if (json) std::cout << Dump({{"removed", name}}) << '\n';
}

}  // namespace tensorslice::cli
