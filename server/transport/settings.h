// The limits and timers of the transports.
#pragma once

#include <grpcpp/server_builder.h>

#include "server/server.h"

namespace tensorslice::server {

// A call is never silent for much longer. A proxy such as nginx cannot ping, so only that lets it
// tell a slow call from a frozen server.
inline constexpr absl::Duration kHeartbeat = absl::Seconds(1);

// All the headers of a call may take this much.
inline constexpr int kMaxHeaderBytes = 16 << 10;

// Returns what a client may send ahead on one call. Left to size this itself, gRPC takes a busy
// machine for a long link, and then buffers tens of megabytes whenever the disk pauses.
int ReceiveWindow(const ServerOptions& options);

void ConfigureTransport(const ServerOptions& options, grpc::ServerBuilder& builder);

}  // namespace tensorslice::server
