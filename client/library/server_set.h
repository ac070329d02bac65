// The servers that a client calls, and what its calls to them share.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "tensorslice/client.h"

namespace tensorslice::client {

// Holds a channel to each address, and picks one for each attempt. Thread-safe.
class ServerSet {
 public:
  ServerSet(const std::string& address, const ClientOptions& options);

  // Returns what is wrong with the address, if anything. Unless it is OK, there is no server to
  // call.
  const absl::Status& status() const { return status_; }

  // Returns the address as an error should name it.
  const std::string& description() const { return description_; }
  const ClientOptions& options() const { return options_; }
  size_t server_count() const { return servers_.size(); }

  // Returns the stub for the next attempt. The servers take turns, and those that are not connected
  // are skipped if another is. status() must be OK.
  grpc::GenericStub& NextStub();

  // Returns whether any call has reached a server. Until one has, a failure more likely means a
  // wrong address than a restart.
  bool has_been_reached() const { return has_been_reached_; }
  void MarkReached() { has_been_reached_.store(true, std::memory_order_relaxed); }

  // Cancels every call, by requesting a stop on the token that closing() returns.
  void Close() { closing_.request_stop(); }
  std::stop_token closing() const { return closing_.get_token(); }

 private:
  struct Server {
    std::shared_ptr<grpc::Channel> channel;
    grpc::GenericStub stub{channel};
  };

  std::string description_;
  absl::Status status_;
  const ClientOptions options_;
  std::vector<Server> servers_;
  std::atomic<size_t> turn_;
  std::atomic<bool> has_been_reached_ = false;
  std::stop_source closing_;
};

}  // namespace tensorslice::client
