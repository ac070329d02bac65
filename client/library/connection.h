// A client's state, and the two ways of driving its calls.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <thread>
#include <unordered_map>

#include "call.h"
#include "size_history.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::client {

// Everything that a Client owns: its servers, its buffers, and the thread that drives its
// asynchronous calls. Thread-safe.
class Connection {
 public:
  Connection(const std::string& address, const ClientOptions& options);

  // Cancels the asynchronous calls that are left, and waits until their `done` callbacks have
  // returned.
  ~Connection();

  // Returns the pool for the tensor data that conversations send.
  const BufferPool& buffers() const { return buffers_; }

  bool has_several_servers() const { return servers_.server_count() > 1; }

  SizeHistory& sizes() { return sizes_; }

  // Runs a call on this thread, and returns its outcome.
  absl::Status RunCall(Conversation& conversation, const CallOptions& options);

  // Starts a call and returns at once. The call, and then `done`, run on the connection's thread.
  // `conversation` must last until `done` is called.
  void RunCallAsync(Conversation& conversation, CallOptions options,
                    std::function<void(absl::Status)> done) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Pending {
    std::unique_ptr<Call> call;
    std::function<void(absl::Status)> done;
  };

  // The body of `poller_`, which drives asynchronous calls until the queue is shut down.
  void Poll();

  // Runs the `done` callback of a call that is over, and destroys the call.
  void CompleteAndRemove(Call& call) ABSL_LOCKS_EXCLUDED(mutex_);

  ServerSet servers_;
  BufferPool buffers_;
  SizeHistory sizes_;
  grpc::CompletionQueue queue_;

  Mutex mutex_;
  std::condition_variable call_removed_;
  std::unordered_map<Call*, Pending> pending_ ABSL_GUARDED_BY(mutex_);
  std::thread poller_ ABSL_GUARDED_BY(mutex_);  // Started by the first asynchronous call.
};

}  // namespace tensorslice::client
