// The commands that move no tensor's bytes.
#include <algorithm>
#include <iostream>
#include <iterator>

#include "commands.h"
#include "report.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {

absl::Status Run(const ListCommand& command, const Context& context) {
  Listing all;
  ListQuery query{.prefix = command.prefix};
  do {
    TS_ASSIGN_OR_RETURN(Listing page,
                        context.client.ListWithSkipped(query, context.MakeCallOptions()));
    std::ranges::move(page.tensors, std::back_inserter(all.tensors));
    std::ranges::move(page.problems, std::back_inserter(all.problems));
    query.page_token = page.next_page_token;
  } while (!query.page_token.empty());
  if (command.skipped) {
    ReportSkipped(all.problems, context.settings.json);
  } else {
    Report(all, context.settings.json);
  }
  return absl::OkStatus();
}

absl::Status Run(const InfoCommand& command, const Context& context) {
  TS_ASSIGN_OR_RETURN(const TensorInfo tensor,
                      context.client.Describe(command.name, context.MakeCallOptions()));
  Report(tensor, context.settings.json);
  return absl::OkStatus();
}

absl::Status Run(const RemoveCommand& command, const Context& context) {
  TS_RETURN_IF_ERROR(context.client.Remove(command.tensor, context.MakeCallOptions()));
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
