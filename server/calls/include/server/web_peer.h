#pragma once

#include "http/message.h"
#include "server/peer.h"

namespace tensorslice::server {

// The peer of a call of HTTP. What the call writes is the body, and an error becomes the reply if
// none of that has been sent.
class WebPeer : public Peer {
 public:
  virtual const HttpTarget& target() const = 0;
  virtual bool wants_body() const = 0;

  // Call it before the first write. If the head knows the body's size, the peer serves a range of
  // the body to a client that asks for one.
  virtual void SetHead(HttpHead head) = 0;

  // Keeps errors from the statuses that clients of Zarr take for a chunk that was never written.
  virtual void DenyAbsence() = 0;

 protected:
  ~WebPeer() = default;
};

}  // namespace tensorslice::server
