#pragma once

#include <string>

#include "absl/status/status.h"

namespace tensorslice::server {

// Fails, with the system's reason, if `address` (HOST:PORT or unix:PATH) is malformed or taken.
// gRPC gives no reason, is content with any one of a name's addresses, and takes over another
// server's Unix socket.
absl::Status CheckCanListen(const std::string& address);

}  // namespace tensorslice::server
