#pragma once

#include <memory>
#include <string>

#include "server_set.h"
#include "size_history.h"
#include "transport.h"

namespace tensorslice::client {

// Everything that a Client owns. Its parts are thread-safe.
struct ClientState {
  ServerSet servers;
  // The pool for the tensor data that conversations send.
  const BufferPool buffers{{.buffer_bytes = 1 << 20, .max_idle_bytes = 4 << 20}};
  SizeHistory sizes;
  // Declared last, because calls use the members above until the transport is destroyed.
  std::unique_ptr<Transport> transport;
};

}  // namespace tensorslice::client
