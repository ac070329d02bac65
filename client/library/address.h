// What a user may write to name servers. The Python client follows the same rules.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorslice::client {

struct Address {
  std::string target;  // The address in the form that gRPC takes, or a local socket's path.
  bool uses_tls = false;
  bool port_is_assumed = false;  // Whether `target` has a default port, for want of the user's.
  bool is_local = false;
};

// Parses a comma-separated list of HOST[:PORT], URLs, and gRPC's own targets such as unix:PATH, or
// else one local:PATH. The result is never empty. `wants_tls` says whether the client's options ask
// for TLS.
absl::StatusOr<std::vector<Address>> ParseAddresses(const std::string& list, bool wants_tls);

}  // namespace tensorslice::client
