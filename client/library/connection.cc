#include "connection.h"

#include <utility>

#include "absl/cleanup/cleanup.h"

namespace tensorslice::client {
namespace {

constexpr int64_t kDataMessageBytes = int64_t{1} << 20U;
constexpr size_t kMaxIdleBuffers = 4;

// Returns the call that moved on, or null once the queue is shut down and empty.
Call* ProceedNext(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  if (!queue.Next(&tag, &ok)) return nullptr;
  auto* call = static_cast<Call*>(tag);
  call->Proceed(ok);
  return call;
}

void Close(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  ProceedNext(queue);  // gRPC wants to see an empty queue drained.
}

}  // namespace

Connection::Connection(const std::string& address, const ClientOptions& options)
    : route_(address, options), buffers_(kDataMessageBytes, kMaxIdleBuffers) {}

Connection::~Connection() {
  route_.Close();
  std::unique_lock lock(mutex_);
  retired_.wait(lock, [this] { return pending_.empty(); });
  lock.unlock();
  Close(queue_);
  if (poller_.joinable()) poller_.join();
}

absl::Status Connection::Converse(Conversation& conversation, const CallOptions& options) {
  grpc::CompletionQueue queue;
  const absl::Cleanup close = [&queue] { Close(queue); };
  Call call(route_, queue, conversation, options);
  call.Start();
  while (!call.outcome()) ProceedNext(queue);
  return *call.outcome();
}

void Connection::ConverseAsync(Conversation& conversation, CallOptions options,
                               std::function<void(absl::Status)> done) {
  auto owned = std::make_unique<Call>(route_, queue_, conversation, std::move(options));
  Call& call = *owned;
  // Held throughout, so that the call cannot be retired while it is still being started.
  const std::lock_guard lock(mutex_);
  if (!poller_.joinable()) poller_ = std::thread([this] { Poll(); });
  pending_.emplace(&call, Pending{std::move(owned), std::move(done)});
  call.StartFromQueue();
}

void Connection::Poll() {
  while (Call* call = ProceedNext(queue_)) {
    if (call->outcome()) Retire(*call);
  }
}

// The call stays pending while `done` runs, because that may start another.
void Connection::Retire(Call& call) {
  std::unique_lock lock(mutex_);
  std::function<void(absl::Status)> done = std::exchange(pending_.at(&call).done, nullptr);
  lock.unlock();
  std::exchange(done, nullptr)(*call.outcome());
  lock.lock();
  pending_.erase(&call);
  retired_.notify_all();
}

}  // namespace tensorslice::client
