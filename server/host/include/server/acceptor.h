// Accepts connections on gRPC's behalf. Left to itself, gRPC lets them take every descriptor, 1.51
// then never accepts again, and no version gives up on a peer that has stopped reading its socket.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "server/listener.h"

namespace tensorslice::server {

class Acceptor {
 public:
  // gRPC wants to be told of a listening socket too.
  using Adopt = std::function<void(int listening, int descriptor)>;

  // Whether connections may take the last quarter of the descriptors, which is kept for files and
  // probes.
  enum class Reserve : uint8_t { kSpare, kUse };

  // `adopt` takes over each connection's descriptor, on the acceptor's thread. A connection is
  // ended once its peer has taken no bytes for `patience`.
  Acceptor(Listener listener, absl::Duration patience, Adopt adopt,
           Reserve reserve = Reserve::kSpare);
  ~Acceptor() { Stop(); }

  const Listener& listener() const { return listener_; }
  int64_t turned_away() const { return turned_away_; }

  // Refuses connections from now on.
  void Stop();

  // Ends the connections that are still open, whatever their peers do. Call Stop first.
  void Disconnect() const;

 private:
  void AcceptUntilClosed();
  void AdoptOrRefuse(int listening, int descriptor);
  std::vector<pollfd> DisconnectStuckPeers();
  void Disconnect(int descriptor) const;

  const Listener listener_;
  const absl::Duration patience_;
  const Adopt adopt_;
  const Reserve reserve_;
  std::vector<ino_t> inodes_;  // Each tells a connection from a later use of its descriptor.

  // TCP times its peers itself. For each Unix connection, this has when it was last seen to have
  // room for more.
  std::map<int, absl::Time> last_had_room_;

  std::atomic<int64_t> turned_away_ = 0;
  std::jthread thread_;
};

}  // namespace tensorslice::server
