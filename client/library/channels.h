#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "server_set.h"

namespace tensorslice::client {

// Holds a channel to each address for each lane, and picks one for each attempt. Lanes have
// connections of their own, and only a striped read uses any but the first. Thread-safe.
class Channels {
 public:
  explicit Channels(const ServerSet& servers);

  // Returns the stub for the next attempt. The servers take turns, and those that are not connected
  // are skipped if another is. There must be a server.
  grpc::GenericStub& NextStub(int lane);

 private:
  struct Server {
    std::shared_ptr<grpc::Channel> channel;
    grpc::GenericStub stub{channel};
  };

  std::vector<std::vector<Server>> lanes_;
  std::atomic<size_t> turn_;
};

}  // namespace tensorslice::client
