#pragma once

#include <atomic>
#include <stop_token>
#include <string>
#include <vector>

#include "address.h"
#include "tensorslice/client.h"

namespace tensorslice::client {

// The servers that a client calls, and what its calls to them share. Thread-safe.
class ServerSet {
 public:
  ServerSet(const std::string& address, const ClientOptions& options);

  // Returns what is wrong with the address or the options, if anything. Unless it is OK, there are
  // no addresses.
  const absl::Status& status() const { return status_; }
  const std::vector<Address>& addresses() const { return addresses_; }
  bool is_local() const { return !addresses_.empty() && addresses_.front().is_local; }

  // Returns the address as an error should name it.
  const std::string& description() const { return description_; }
  const ClientOptions& options() const { return options_; }

  // Returns whether any call has reached a server. Until one has, a failure more likely means a
  // wrong address than a restart.
  bool has_been_reached() const { return has_been_reached_; }
  void MarkReached() { has_been_reached_.store(true, std::memory_order_relaxed); }

  // Cancels every call, by requesting a stop on the token that closing() returns.
  void Close() { closing_.request_stop(); }
  std::stop_token closing() const { return closing_.get_token(); }

 private:
  std::string description_;
  absl::Status status_;
  const ClientOptions options_;
  std::vector<Address> addresses_;
  std::atomic<bool> has_been_reached_ = false;
  std::stop_source closing_;
};

}  // namespace tensorslice::client
