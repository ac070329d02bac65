#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/acceptor.h"
#include "server/resources.h"

namespace tensorslice::server {

// Serves the table of calls on a Unix socket. Each connection belongs to one of a few threads,
// which sleep in epoll(7), and run brief calls from start to end themselves. Thread-safe.
class LocalTransport {
 public:
  // The socket's owner and group may connect. `resources` must outlive the result.
  static absl::StatusOr<std::unique_ptr<LocalTransport>> Start(const std::string& path, int threads,
                                                               absl::Duration patience,
                                                               Resources& resources);

  // Cancels the calls that are left, and waits for them to end.
  ~LocalTransport();

  // Enforces deadlines and sends heartbeats. Call it several times a second.
  void Tick();

  // Refuses connections, and closes each one once it has no call.
  void Stop();

 private:
  class Driver;

  LocalTransport();

  std::vector<std::unique_ptr<Driver>> drivers_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace tensorslice::server
