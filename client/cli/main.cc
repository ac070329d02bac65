#include <iostream>
#include <span>
#include <string>
#include <variant>

#include "absl/strings/str_format.h"
#include "arguments/command_line.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"
#include "wire/process.h"

namespace tensorslice::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

int Fail(int exit_code, const absl::Status& status) {
  std::cerr << absl::StrFormat("tensorslice: %s\n", Escape(std::string(status.message())));
  return exit_code;
}

// Rewrites gRPC's own DEADLINE_EXCEEDED, which does not say which deadline passed, to name the
// timeout and the server. Returns any other status as it is.
absl::Status ExplainTimeout(const absl::Status& status, const Settings& settings) {
  if (DetailsOf(status).reason != ErrorReason::kUnknown) return status;
  if (absl::IsDeadlineExceeded(status)) {
    return absl::DeadlineExceededError(absl::StrFormat("timed out after %s waiting for %s",
                                                       absl::FormatDuration(settings.timeout),
                                                       settings.server));
  }
  return status;
}

int Main(std::span<const char* const> arguments) {
  const absl::StatusOr<Invocation> invocation = ParseCommandLine(arguments);
  if (!invocation.ok()) return Fail(kExitUsage, invocation.status());
  const auto& [settings, command, text] = *invocation;
  std::cout << text;
  absl::Status status;
  if (command)
    status =
        ExplainTimeout(command({Client(settings.server, settings.client), settings}), settings);
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  return status.ok() ? 0 : Fail(kExitFailure, status);
}

}  // namespace
}  // namespace tensorslice::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws this far.
int main(int argc, char** argv) {
  tensorslice::wire::PrepareProcess();
  return tensorslice::cli::Main({argv + 1, argv + argc});
}
