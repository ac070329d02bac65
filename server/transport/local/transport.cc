#include "local/transport.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <thread>
#include <unordered_map>
#include <utility>

#include "absl/time/clock.h"
#include "local/connection.h"
#include "wire/eager_wait.h"

namespace tensorslice::server {

// A thread, and the connections that it drives. Other threads reach it only by posting tasks.
class LocalTransport::Driver {
 public:
  explicit Driver(Resources& resources) : resources_(resources) {}

  ~Driver() {
    ForEach([](LocalConnection& connection) {
      connection.CloseWhenIdle();
      connection.Cancel();
    });
    Post([this] { is_ending_ = true; });
  }

  absl::Status Start() {
    epoll_event wanted{EPOLLIN, {.fd = doorbell_.descriptor()}};
    if (epoll_ctl(epoll_.descriptor(), EPOLL_CTL_ADD, doorbell_.descriptor(), &wanted) != 0)
      return io::ErrnoError(errno, "start", "the local transport");
    thread_ = std::jthread([this] { Run(); });
    return absl::OkStatus();
  }

  int64_t connection_count() const { return connection_count_; }

  void Adopt(int socket) {
    ++connection_count_;
    ++resources_.counts.local_connections;
    Post([this, socket] {
      const auto wake = [this, socket] { Post([this, socket] { Advance(socket, 0); }); };
      connections_[socket].connection =
          std::make_shared<LocalConnection>(resources_, io::File(socket, "a connection"), wake);
      Advance(socket, 0);
    });
  }

  void ForEach(std::function<void(LocalConnection&)> change) {
    Post([this, change = std::move(change)] {
      for (auto entry = connections_.begin(); entry != connections_.end();) {
        change(*entry->second.connection);
        Advance((entry++)->first, 0);
      }
    });
  }

  void Tick() {
    if (connection_count_ == 0 || resources_.counts.live_calls == 0) return;
    ForEach([now = absl::Now()](LocalConnection& connection) { connection.CheckTimes(now); });
  }

 private:
  struct Watched {
    std::shared_ptr<LocalConnection> connection;
    uint32_t events = 0;  // With none, epoll does not know the socket.
  };

  void Post(std::function<void()> task) ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) eventfd_write(doorbell_.descriptor(), 1);
  }

  void Run() {
    pthread_setname_np(pthread_self(), "local");
    std::array<epoll_event, 64> events{};
    const auto await_events = [&](int timeout) {
      return epoll_wait(epoll_.descriptor(), events.data(), events.size(), timeout);
    };
    wire::EagerWait wait;
    while (!is_ending_ || !connections_.empty()) {
      const int count = wait([&] { return await_events(0); }, [&] { return await_events(-1); });
      bool has_tasks = false;
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        has_tasks |= event.data.fd == doorbell_.descriptor();
        Advance(event.data.fd, event.events);
      }
      // A task may adopt the number of a socket that has just closed, so its events come first.
      if (has_tasks) RunTasks();
    }
  }

  void RunTasks() ABSL_LOCKS_EXCLUDED(mutex_) {
    MutexLock lock(mutex_);
    eventfd_t rings = 0;
    eventfd_read(doorbell_.descriptor(), &rings);
    const std::vector<std::function<void()>> tasks = std::exchange(tasks_, {});
    lock.Unlock();
    for (const auto& task : tasks) task();
  }

  void Advance(int socket, uint32_t events) {
    const auto found = connections_.find(socket);
    if (found == connections_.end()) return;
    Watched& watched = found->second;
    const std::optional<uint32_t> wanted = watched.connection->Advance(events);
    if (epoll_event change{wanted.value_or(0), {.fd = socket}}; change.events != watched.events) {
      const int operation = change.events == 0    ? EPOLL_CTL_DEL
                            : watched.events == 0 ? EPOLL_CTL_ADD
                                                  : EPOLL_CTL_MOD;
      if (epoll_ctl(epoll_.descriptor(), operation, socket, &change) != 0)
        watched.connection->Cancel();
      watched.events = change.events;
    }
    if (wanted) return;
    shutdown(socket, SHUT_RDWR);
    resources_.engine.scheduler.Post(Work::kWrite, [over = std::move(watched.connection)] {});
    connections_.erase(found);
    --connection_count_;
    --resources_.counts.local_connections;
  }

  Resources& resources_;
  const io::File epoll_{epoll_create1(EPOLL_CLOEXEC), "an epoll"};
  const io::File doorbell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an eventfd"};
  std::atomic<int64_t> connection_count_ = 0;
  Mutex mutex_;
  std::vector<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);

  // Only the thread uses these two.
  std::unordered_map<int, Watched> connections_;
  bool is_ending_ = false;
  std::jthread thread_;
};

LocalTransport::LocalTransport() = default;
LocalTransport::~LocalTransport() = default;

absl::StatusOr<std::unique_ptr<LocalTransport>> LocalTransport::Start(const std::string& path,
                                                                      int threads,
                                                                      absl::Duration patience,
                                                                      Resources& resources) {
  TS_ASSIGN_OR_RETURN(Listener listener, Listener::Open("unix:" + path, /*permissions=*/0660));
  std::unique_ptr<LocalTransport> transport(new LocalTransport);
  auto& drivers = transport->drivers_;
  for (int i = 0; i < threads; ++i)
    TS_RETURN_IF_ERROR(drivers.emplace_back(std::make_unique<Driver>(resources))->Start());
  transport->acceptor_.emplace(
      std::move(listener), patience, [&drivers](int /*listening*/, int socket) {
        (*std::ranges::min_element(drivers, {}, &Driver::connection_count))->Adopt(socket);
      });
  return transport;
}

void LocalTransport::Tick() {
  for (const auto& driver : drivers_) driver->Tick();
}

void LocalTransport::Stop() {
  acceptor_->Stop();
  for (const auto& driver : drivers_) driver->ForEach(&LocalConnection::CloseWhenIdle);
}

}  // namespace tensorslice::server
