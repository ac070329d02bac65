// What a user may write to name servers. The Python client follows the same rules.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorslice::client {

struct Address {
  std::string target;  // As gRPC takes it.
  bool uses_tls = false;
  bool port_is_assumed = false;
};

// Parses a list with commas of HOST[:PORT], URLs, and gRPC's own targets such as unix:PATH. The
// result is never empty. `wants_tls` says whether the client's options ask for TLS.
absl::StatusOr<std::vector<Address>> ParseAddresses(const std::string& list, bool wants_tls);

}  // namespace tensorslice::client
