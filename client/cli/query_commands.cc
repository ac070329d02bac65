// The commands that move no tensor's bytes.
#include <iostream>

#include "commands.h"
#include "nearest_name.h"
#include "report.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {

absl::Status Run(const InfoCommand& command, const Context& context) {
  const auto tensor = context.client.Describe(command.name, context.MakeCallOptions());
  if (!tensor.ok())
    return ExplainMiss(tensor.status(), command.name, /*may_be_file=*/false, context);
  Report(*tensor, context.settings.json);
  return absl::OkStatus();
}

absl::Status Run(const RemoveCommand& command, const Context& context) {
  TS_RETURN_IF_ERROR(ExplainMiss(context.client.Remove(command.tensor, context.MakeCallOptions()),
                                 command.tensor.name, /*may_be_file=*/false, context));
  ReportRemoval(command.tensor.name, context.settings.json);
  return absl::OkStatus();
}

absl::Status Run(const HealthCommand& /*command*/, const Context& context) {
  TS_RETURN_IF_ERROR(context.client.CheckHealth(context.MakeCallOptions()));
  std::cout << "serving\n";
  return absl::OkStatus();
}

absl::Status Run(const ServerInfoCommand& /*command*/, const Context& context) {
  TS_ASSIGN_OR_RETURN(const ServerInfo server,
                      context.client.GetServerInfo(context.MakeCallOptions()));
  Report(server, context.settings.json);
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
