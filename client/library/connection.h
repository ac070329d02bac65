// A client's state, and the two ways of driving its calls.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "call.h"
#include "size_history.h"

namespace tensorslice::client {

// Thread-safe.
class Connection {
 public:
  Connection(const std::string& address, const ClientOptions& options);

  // Cancels the calls that are left, and waits for their `done`.
  ~Connection();

  // For the data that conversations send.
  const BufferPool& buffers() const { return buffers_; }

  bool has_several_servers() const { return route_.server_count() > 1; }

  SizeHistory& sizes() { return sizes_; }

  // Runs the call on this thread.
  absl::Status Converse(Conversation& conversation, const CallOptions& options);

  // Runs the call, and then `done`, on the connection's thread. `conversation` must last until
  // then.
  void ConverseAsync(Conversation& conversation, CallOptions options,
                     std::function<void(absl::Status)> done);

 private:
  struct Pending {
    std::unique_ptr<Call> call;
    std::function<void(absl::Status)> done;
  };

  void Poll();
  void Retire(Call& call);

  Route route_;
  BufferPool buffers_;
  SizeHistory sizes_;
  grpc::CompletionQueue queue_;

  std::mutex mutex_;
  std::condition_variable retired_;
  std::unordered_map<Call*, Pending> pending_;
  std::thread poller_;  // Started by the first asynchronous call.
};

}  // namespace tensorslice::client
