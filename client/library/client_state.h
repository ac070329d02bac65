#pragma once

#include <memory>
#include <string>

#include "server_set.h"
#include "size_history.h"
#include "transport.h"

namespace tensorslice::client {

// Everything that a Client owns. Its parts are thread-safe.
class ClientState {
 public:
  ClientState(const std::string& address, const ClientOptions& options);

  const ServerSet& servers() const { return servers_; }
  SizeHistory& sizes() { return sizes_; }
  Transport& transport() { return *transport_; }

  // Returns the pool for the tensor data that conversations send.
  const BufferPool& buffers() const { return buffers_; }

 private:
  ServerSet servers_;
  BufferPool buffers_;
  SizeHistory sizes_;
  // Declared last, because calls use the members above until the transport is destroyed.
  std::shared_ptr<Transport> transport_;
};

}  // namespace tensorslice::client
