#pragma once

#include <functional>

#include "conversation.h"

namespace tensorslice::client {

// Carries conversations to a client's servers. Thread-safe.
class Transport {
 public:
  // Cancels the asynchronous calls that are left, and waits until their `done` callbacks have
  // returned.
  virtual ~Transport() = default;

  // Runs a call on this thread, and returns its outcome.
  virtual absl::Status Run(Conversation& conversation, const CallOptions& options) = 0;

  // Starts a call and returns at once. The call, and then `done`, run on the transport's one
  // thread. `conversation` must last until `done` is called.
  virtual void RunAsync(Conversation& conversation, CallOptions options,
                        std::function<void(absl::Status)> done) = 0;
};

}  // namespace tensorslice::client
