#include "grpc_transport.h"

#include <cassert>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace tensorslice::client {
namespace {

// Waits for the queue's next event and passes it to its call. Returns that call, or null once the
// queue is shut down and empty.
GrpcCall* DispatchNextEvent(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  if (!queue.Next(&tag, &ok)) return nullptr;
  auto* call = static_cast<GrpcCall*>(tag);
  call->OnOperationDone(ok);
  return call;
}

void Close(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  DispatchNextEvent(queue);  // gRPC requires even an empty queue to be drained.
}

}  // namespace

GrpcTransport::~GrpcTransport() {
  servers_.Close();
  MutexLock lock(mutex_);
  while (!pending_.empty()) lock.Wait(call_removed_);
  lock.Unlock();
  Close(queue_);
  if (poller_.joinable()) poller_.join();
}

absl::Status GrpcTransport::Run(Conversation& conversation, const CallOptions& options) {
  grpc::CompletionQueue queue;
  const absl::Cleanup close = [&queue] { Close(queue); };
  GrpcCall call(servers_, channels_, queue, conversation, options);
  call.Start();
  while (!call.outcome()) DispatchNextEvent(queue);
  return *call.outcome();
}

void GrpcTransport::RunAsync(Conversation& conversation, CallOptions options,
                             std::function<void(absl::Status)> done) {
  auto owned =
      std::make_unique<GrpcCall>(servers_, channels_, queue_, conversation, std::move(options));
  GrpcCall& call = *owned;
  // The lock is held throughout, so that the call cannot be destroyed while it is still being
  // started.
  const MutexLock lock(mutex_);
  if (!poller_.joinable()) poller_ = std::thread([this] { Poll(); });
  pending_.emplace(&call, Pending{std::move(owned), std::move(done)});
  call.StartFromQueue();
}

void GrpcTransport::Poll() {
  while (GrpcCall* call = DispatchNextEvent(queue_)) {
    if (call->outcome()) CompleteAndRemove(*call);
  }
}

// The call stays in `pending_` while `done` runs, because `done` may start another call, and the
// destructor must not shut the queue down before that.
void GrpcTransport::CompleteAndRemove(GrpcCall& call) {
  assert(call.outcome().has_value());
  MutexLock lock(mutex_);
  std::function<void(absl::Status)> done = std::exchange(pending_.at(&call).done, nullptr);
  lock.Unlock();
  std::exchange(done, nullptr)(*call.outcome());
  lock.Lock();
  pending_.erase(&call);
  call_removed_.notify_all();
}

}  // namespace tensorslice::client
