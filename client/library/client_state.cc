#include "client_state.h"

#include "grpc_transport.h"
#include "local_transport.h"

namespace tensorslice::client {

ClientState::ClientState(const std::string& address, const ClientOptions& options)
    : servers_(address, options), buffers_(/*buffer_bytes=*/int64_t{1} << 20U, /*max_idle=*/4) {
  if (servers_.is_local()) {
    transport_ = std::make_shared<LocalTransport>(servers_);
  } else {
    transport_ = std::make_shared<GrpcTransport>(servers_);
  }
}

}  // namespace tensorslice::client
