#include "report.h"

#include <algorithm>
#include <iostream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& value) {
  return value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Json ToJson(const TensorInfo& tensor) {
  return {{"name", tensor.name},
          {"dtype", NameOf(tensor.spec.type())},
          {"shape", tensor.spec.shape()},
          {"bytes", tensor.spec.byte_count()},
          {"version", tensor.version}};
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

void PrintField(std::string_view name, std::string_view value) {
  std::cout << absl::StrFormat("%-9s%s\n", name, Escape(value));
}

// The name comes last, where its length and its spaces disturb nothing.
void PrintTable(const std::vector<TensorInfo>& tensors) {
  size_t type_width = 0;
  size_t shape_width = 0;
  for (const TensorInfo& tensor : tensors) {
    type_width = std::max(type_width, NameOf(tensor.spec.type()).size());
    shape_width = std::max(shape_width, FormatShape(tensor.spec.shape()).size());
  }
  for (const auto& [name, spec, version] : tensors) {
    std::cout << absl::StrFormat("%-*s  %-*s  %10s  %s\n", static_cast<int>(type_width),
                                 NameOf(spec.type()), static_cast<int>(shape_width),
                                 FormatShape(spec.shape()), FormatBytes(spec.byte_count()),
                                 Escape(name));
  }
}

}  // namespace

void Report(const TensorInfo& tensor, bool json) {
  if (json) {
    std::cout << Dump(ToJson(tensor)) << '\n';
    return;
  }
  PrintField("name", tensor.name);
  PrintField("dtype", NameOf(tensor.spec.type()));
  PrintField("shape", FormatShape(tensor.spec.shape()));
  PrintField("size", FormatBytes(tensor.spec.byte_count()));
  PrintField("version", tensor.version);
}

void Report(const Listing& listing, bool json) {
  // A folder may hold any number of other files, so those are only counted.
  std::vector<StoreProblem> faults;
  std::ranges::copy_if(listing.problems, std::back_inserter(faults), [](const auto& problem) {
    return DetailsOf(problem.error).reason != ErrorReason::kUnsupportedFormat;
  });
  if (json) {
    std::cout << Dump({{"tensors", ToJson(listing.tensors)},
                       {"problems", ToJson(faults)},
                       {"skipped", listing.problems.size()}})
              << '\n';
    return;
  }
  PrintTable(listing.tensors);
  for (const auto& [name, error] : faults) {
    std::cerr << absl::StrFormat("tensorslice: %s cannot be served: %s\n", Quote(name),
                                 Escape(std::string(error.message())));
  }
  if (listing.problems.empty()) return;
  std::cerr << absl::StrFormat(
      "tensorslice: skipped %d that cannot be served; see 'ls --skipped'\n",
      listing.problems.size());
}

void ReportSkipped(const std::vector<StoreProblem>& problems, bool json) {
  if (json) {
    std::cout << Dump({{"problems", ToJson(problems)}}) << '\n';
    return;
  }
  for (const auto& [name, error] : problems) {
    std::cout << Escape(absl::StrFormat("%s: %s", name, error.message())) << '\n';
  }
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
  if (!server.features.empty()) PrintField("features", absl::StrJoin(server.features, ", "));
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
