#include "report.h"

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
Json AttributesOf(const TensorInfo& tensor) {
  const std::string text = tensor.attributes.value_or("");
  if (text.empty() || !format::CheckAttributes(text).ok()) return {};
  return Json::parse(format::QuoteBareWords(text));
}

Json ToJson(const TensorInfo& tensor) {
  Json fields = {{"name", tensor.name},
                 {"dtype", NameOf(tensor.spec.type())},
                 {"shape", tensor.spec.shape()},
                 {"bytes", tensor.spec.byte_count()},
                 {"version", tensor.version}};
  if (tensor.weak_version) fields["weak_version"] = true;
  if (!tensor.dimension_names.empty()) fields["dims"] = tensor.dimension_names;
  if (!tensor.chunk_shape.empty()) fields["chunks"] = tensor.chunk_shape;
  if (Json attributes = AttributesOf(tensor); !attributes.empty())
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
  PrintField("version", tensor.version + (tensor.weak_version ? " (of its metadata alone)" : ""));
  if (!tensor.dimension_names.empty())
    PrintField("dims", absl::StrJoin(tensor.dimension_names, ", "));
  if (!tensor.chunk_shape.empty()) PrintField("chunks", FormatShape(tensor.chunk_shape));
  const Json attributes = AttributesOf(tensor);
  for (std::string_view label = "attrs"; const auto& attribute : attributes.items()) {
    constexpr size_t kMaxShownBytes = 200;
    PrintField(std::exchange(label, ""),
               Escape(attribute.key() + " = " + attribute.value().dump(), kMaxShownBytes));
  }
}

void Report(const Listing& listing, bool json) {
  // A folder may hold any number of other files, so those are only counted.
  std::vector<StoreProblem> faults;
  std::vector<StoreProblem> hidden;  // These names are served, from another file.
  for (const StoreProblem& problem : listing.problems) {
    if (DetailsOf(problem.error).reason == ErrorReason::kUnsupportedFormat) continue;
    const bool is_served =
        std::ranges::binary_search(listing.tensors, problem.name, {}, &TensorInfo::name);
    (is_served && !json ? hidden : faults).push_back(problem);
  }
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
  if (!hidden.empty()) {
    std::cerr << absl::StrFormat(
        "tensorslice: %s%s: %s\n", Quote(hidden.front().name),
        hidden.size() > 1 ? absl::StrFormat(", like %d more", hidden.size() - 1) : "",
        Escape(std::string(hidden.front().error.message())));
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
