// The conversions of manifests, and of what the server says about itself and its store.
#include <utility>

#include "convert_steps.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/convert.h"
#include "wire/status.h"

namespace tensorslice::wire {

std::vector<v1::Manifest> ToProto(const Manifest& manifest, int64_t part_bytes) {
  constexpr int64_t kMaxFieldOverhead = 4;
  std::vector<v1::Manifest> parts(1);
  int64_t used = 0;
  const auto part_for = [&](size_t bytes) -> v1::Manifest& {
    if (used >= part_bytes) {
      parts.emplace_back();
      used = 0;
    }
    used += static_cast<int64_t>(bytes) + kMaxFieldOverhead;
    return parts.back();
  };
  for (const std::string& version : manifest.source_versions) {
    part_for(version.size()).add_source_versions(version);
  }
  for (const TensorSpec& result : manifest.results) {
    v1::TensorSpec spec = ToProto(result);
    v1::Manifest& part = part_for(spec.ByteSizeLong());
    *part.add_results() = std::move(spec);
  }
  return parts;
}

absl::Status AppendPart(const v1::Manifest& part, Manifest& manifest) {
  manifest.source_versions.insert(manifest.source_versions.end(), part.source_versions().begin(),
                                  part.source_versions().end());
  for (const v1::TensorSpec& result : part.results()) {
    TS_ASSIGN_OR_RETURN(TensorSpec spec, FromProto(result));
    manifest.results.push_back(std::move(spec));
  }
  return absl::OkStatus();
}

ServerInfo FromProto(const v1::GetServerInfoResponse& info) {
  const v1::Limits& limits = info.limits();
  std::map<std::string, double> metrics;
  for (const v1::Metric& metric : info.metrics()) metrics[metric.name()] = metric.value();
  return {.version = info.version(),
          .device = info.device(),
          .threads = info.threads(),
          .limits = {.max_request_bytes = limits.max_request_bytes(),
                     .max_reply_bytes = limits.max_reply_bytes(),
                     .max_rank = limits.max_rank(),
                     .max_operations = limits.max_operations(),
                     .max_sources = limits.max_sources(),
                     .max_list_entries = limits.max_list_entries(),
                     .max_name_bytes = limits.max_name_bytes()},
          .features = {info.features().begin(), info.features().end()},
          .processor = info.processor(),
          .metrics = std::move(metrics)};
}

v1::TensorInfo ToProto(const TensorInfo& info) {
  v1::TensorInfo out;
  out.set_name(info.name);
  *out.mutable_spec() = ToProto(info.spec);
  out.set_version(info.version);
  for (const std::string& name : info.dimension_names) out.add_dimension_names(name);
  out.mutable_chunk_shape()->Add(info.chunk_shape.begin(), info.chunk_shape.end());
  out.set_weak_version(info.weak_version);
  out.set_attributes(info.attributes.value_or(""));
  out.set_attributes_omitted(!info.attributes);
  out.set_attribute_types(info.attribute_types);
  out.set_missing_value(info.missing_value);
  for (const std::string& name : info.netcdf_dimension_names) out.add_netcdf_dimension_names(name);
  out.set_has_restated_fractions(info.has_restated_fractions);
  if (info.decoded_type) out.set_decoded_type(Encode(*info.decoded_type));
  return out;
}

absl::StatusOr<TensorInfo> FromProto(const v1::TensorInfo& info) {
  TS_ASSIGN_OR_RETURN(TensorSpec spec, FromProto(info.spec()));
  std::optional<DataType> decoded_type;
  if (info.decoded_type() != v1::DATA_TYPE_UNSPECIFIED) {
    TS_ASSIGN_OR_RETURN(decoded_type, Decode(info.decoded_type()));
  }
  return TensorInfo{info.name(),
                    std::move(spec),
                    info.version(),
                    {info.dimension_names().begin(), info.dimension_names().end()},
                    {info.chunk_shape().begin(), info.chunk_shape().end()},
                    info.weak_version(),
                    info.attributes_omitted() ? std::nullopt : std::optional(info.attributes()),
                    info.attribute_types(),
                    info.missing_value(),
                    {info.netcdf_dimension_names().begin(), info.netcdf_dimension_names().end()},
                    decoded_type,
                    info.has_restated_fractions()};
}

v1::ListTensorsResponse ToProto(const Listing& listing) {
  v1::ListTensorsResponse out;
  for (const TensorInfo& info : listing.tensors) *out.add_tensors() = ToProto(info);
  for (const auto& [name, error] : listing.problems) {
    v1::StoreProblem& fields = *out.add_problems();
    fields.set_name(name);
    fields.set_code(static_cast<int32_t>(error.code()));
    fields.set_reason(std::string(NameOf(DetailsOf(error).reason)));
    fields.set_message(TextOf(error));
  }
  for (const std::string& folder : listing.folders) out.add_folders(folder);
  for (const std::string& name : listing.names) out.add_names(name);
  out.set_next_page_token(listing.next_page_token);
  return out;
}

Listing FromProto(const v1::ListTensorsResponse& listing) {
  Listing out{.next_page_token = listing.next_page_token(),
              .folders = {listing.folders().begin(), listing.folders().end()},
              .names = {listing.names().begin(), listing.names().end()}};
  for (const v1::TensorInfo& tensor : listing.tensors()) {
    // A type from a newer release must not hide the other tensors.
    if (absl::StatusOr<TensorInfo> info = FromProto(tensor); info.ok()) {
      out.tensors.push_back(*std::move(info));
    } else {
      out.problems.push_back({tensor.name(), info.status()});
    }
  }
  for (const v1::StoreProblem& problem : listing.problems()) {
    const absl::Status error(static_cast<absl::StatusCode>(problem.code()), problem.message());
    out.problems.push_back(
        {problem.name(), WithDetails(error, {.reason = ParseErrorReason(problem.reason())})});
  }
  return out;
}

}  // namespace tensorslice::wire
