// The commands that move no tensor's bytes.
#include <iostream>

#include "commands/commands.h"
#include "commands/nearest_name.h"
#include "output/report.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {

absl::Status RunInfo(const Stored& source, const Context& context) {
  const std::string& name = source.name;
  const auto tensor = context.client.DescribeSource(source, context.MakeCallOptions());
  if (tensor.ok()) {
    Report(*tensor, context.settings.json);
    return absl::OkStatus();
  }
  const auto is_miss = [](const absl::Status& error) {
    return absl::IsNotFound(error) || DetailsOf(error).reason == ErrorReason::kInvalidName;
  };
  if (source.join || !is_miss(tensor.status())) return tensor.status();
  const auto attributes = context.client.GroupAttributes(name, context.MakeCallOptions());
  if (is_miss(attributes.status()))
    return ExplainMiss(tensor.status(), name, /*may_be_file=*/false, context);
  TS_RETURN_IF_ERROR(attributes.status());
  ReportGroup(name.ends_with('/') ? name : name + '/', *attributes, context.settings.json);
  return absl::OkStatus();
}

absl::Status RunRemove(const Stored& tensor, const Context& context) {
  TS_RETURN_IF_ERROR(ExplainMiss(context.client.Remove(tensor, context.MakeCallOptions()),
                                 tensor.name, /*may_be_file=*/false, context));
  ReportRemoval(tensor.name, context.settings.json);
  return absl::OkStatus();
}

absl::Status RunHealth(const Context& context) {
  TS_RETURN_IF_ERROR(context.client.CheckHealth(context.MakeCallOptions()));
  std::cout << "serving\n";
  return absl::OkStatus();
}

absl::Status RunServerInfo(const Context& context) {
  TS_ASSIGN_OR_RETURN(const ServerInfo server,
                      context.client.GetServerInfo(context.MakeCallOptions()));
  Report(server, context.settings.json);
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
