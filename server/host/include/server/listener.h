#pragma once

#include <poll.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "io/file.h"

namespace tensorslice::server {

// The listening sockets of one address. None of them, nor any connection, blocks.
class Listener {
 public:
  // `address` is HOST:PORT or unix:PATH. Port 0 picks a free one, and 0.0.0.0 includes IPv6. Fails,
  // with the system's reason, if the address is malformed or any part of it is taken. A Unix
  // socket has `permissions` before anyone can connect, or else those that the umask leaves.
  static absl::StatusOr<Listener> Open(const std::string& address,
                                       std::optional<mode_t> permissions = std::nullopt);

  Listener(Listener&&) = default;
  ~Listener();

  // Returns the address with its real port.
  const std::string& address() const { return address_; }

  // Whether only this machine can connect.
  bool is_private() const { return is_private_; }

  // Returns what to poll before Accept.
  std::vector<pollfd> PollSet() const;

  // Returns a waiting connection's descriptor, or else -1. If the process has no descriptor to
  // spare, it pauses first, so that a loop around it does not spin.
  int Accept() const;

  // Wakes every poll with POLLHUP, and refuses connections from now on.
  void Close() const;

 private:
  Listener() = default;

  absl::Status Bind(const std::string& address, std::optional<mode_t> permissions);

  std::vector<io::File> sockets_;
  std::string address_;
  bool is_private_ = true;
};

// Connects to HOST:PORT or unix:PATH, with a socket that blocks.
absl::StatusOr<io::File> Connect(const std::string& address);

}  // namespace tensorslice::server
