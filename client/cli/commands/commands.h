// Carries out each command. Results go to standard output, and remarks to standard error.
#pragma once

#include "absl/status/status.h"
#include "invocation.h"
#include "tensorslice/client.h"

namespace tensorslice::cli {

// What every command that calls a server is given.
struct Context {
  Client client;
  Settings settings;

  CallOptions MakeCallOptions() const { return {.timeout = settings.timeout}; }
};

// Defined in transfer_commands.cc.
absl::Status Run(const SliceCommand& command, const Context& context);
absl::Status Run(const RangeCommand& command, const Context& context);
absl::Status Run(const PutCommand& command, const Context& context);

// Defined in show_command.cc.
absl::Status Run(const ShowCommand& command, const Context& context);

// Defined in list_command.cc.
absl::Status Run(const ListCommand& command, const Context& context);
absl::Status Run(const CompleteNameCommand& command, const Context& context);

// Defined in query_commands.cc.
absl::Status Run(const InfoCommand& command, const Context& context);
absl::Status Run(const RemoveCommand& command, const Context& context);
absl::Status Run(const HealthCommand& command, const Context& context);
absl::Status Run(const ServerInfoCommand& command, const Context& context);

// Defined in load_command.cc.
absl::Status Run(const CompareCommand& command, const Context& context);
absl::Status Run(const LoadCommand& command, const Context& context);

}  // namespace tensorslice::cli
