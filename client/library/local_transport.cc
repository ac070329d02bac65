#include "local_transport.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "wire/eager_wait.h"

namespace tensorslice::client {
namespace {

int PollUntil(absl::Time time, std::span<pollfd> sockets) {
  const timespec wait =
      absl::ToTimespec(std::clamp(time - absl::Now(), absl::ZeroDuration(), absl::Hours(1)));
  return ppoll(sockets.data(), sockets.size(), &wait, nullptr);
}

}  // namespace

LocalTransport::~LocalTransport() {
  servers_.Close();
  const MutexLock lock(mutex_);
  if (doorbell_) eventfd_write(doorbell_->descriptor(), 1);
}

absl::Status LocalTransport::Run(Conversation& conversation, const CallOptions& options) {
  LocalCall call(servers_, idle_connections_, conversation, options);
  thread_local wire::EagerWait wait;
  for (pollfd socket{};;) {
    call.Advance(socket.revents);
    if (const auto& outcome = call.outcome()) return *outcome;
    socket = call.wanted();
    wait([&] { return poll(&socket, 1, 0); },
         [&] { return PollUntil(call.wake_time(), {&socket, 1}); });
  }
}

void LocalTransport::RunAsync(Conversation& conversation, CallOptions options,
                              std::function<void(absl::Status)> done) {
  const MutexLock lock(mutex_);
  Pending& pending = new_calls_.emplace_back();
  pending.call.emplace(servers_, idle_connections_, conversation, std::move(options));
  pending.done = std::move(done);
  if (!doorbell_) {
    doorbell_.emplace(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an eventfd");
    poller_ =
        std::jthread([this, doorbell = doorbell_->descriptor()] { PollUntilClosed(doorbell); });
  }
  if (std::this_thread::get_id() != poller_.get_id()) eventfd_write(doorbell_->descriptor(), 1);
}

void LocalTransport::PollUntilClosed(int doorbell) {
  std::list<Pending> calls;
  std::vector<pollfd> sockets;
  while (true) {
    MutexLock lock(mutex_);
    calls.splice(calls.end(), new_calls_);
    lock.Unlock();
    if (calls.empty() && servers_.closing().stop_requested()) return;

    // Without a doorbell, for lack of descriptors, the poller looks for new calls often.
    absl::Time wake_time =
        doorbell < 0 ? absl::Now() + absl::Milliseconds(1) : absl::InfiniteFuture();
    sockets.assign({{doorbell, POLLIN, 0}});
    for (const Pending& pending : calls) {
      sockets.push_back(pending.call->wanted());
      wake_time = std::min(wake_time, pending.call->wake_time());
    }
    PollUntil(wake_time, sockets);
    if (eventfd_t rings = 0; sockets.front().revents != 0) eventfd_read(doorbell, &rings);

    const absl::Time now = absl::Now();
    auto socket = sockets.begin();
    calls.remove_if([&](Pending& pending) {
      const int events = (++socket)->revents;
      if (events != 0 || pending.call->wake_time() <= now) pending.call->Advance(events);
      const std::optional<absl::Status> outcome = pending.call->outcome();
      if (outcome) pending.done(*outcome);
      return outcome.has_value();
    });
  }
}

}  // namespace tensorslice::client
