// tensorslice-hdf5 tells the server where the data of HDF5 files lies; protocol.h says how.
//
// This process prepares libhdf5 once, and never reads a file. The workers that it forks do, so a
// file that corrupts the library's memory leaves nothing behind once its worker has been killed.
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <vector>

#include "answers.h"
#include "convert.h"
#include "driver.h"
#include "protocol.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

class Supervisor {
 public:
  Supervisor() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    child_signals_ = signalfd(-1, &signals, SFD_NONBLOCK);
  }

  // Returns once the server has gone.
  void Run() {
    while (true) {
      std::vector<pollfd> watched = {{STDIN_FILENO, POLLIN}, {child_signals_, POLLIN}};
      for (const auto& [worker, socket] : sockets_) watched.push_back({socket, POLLRDHUP});
      if (poll(watched.data(), watched.size(), -1) < 0) continue;
      auto event = watched.begin() + 2;
      for (auto& [worker, socket] : sockets_) {
        if ((event++)->revents == 0) continue;
        kill(worker, SIGKILL);
        close(std::exchange(socket, -1));
      }
      if (watched[0].revents != 0) {
        const std::optional<WorkerOrder> order = WorkerOrder::ReceiveFrom(STDIN_FILENO);
        if (!order) return;
        Fork(*order);
      }
      if (watched[1].revents != 0) ReportEndedWorkers();
    }
  }

 private:
  void Fork(const WorkerOrder& order) {
    const pid_t worker = fork();
    if (worker != 0) {
      if (worker > 0) sockets_[worker] = order.socket;
      if (worker < 0) close(order.socket);
      return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != own_id_) _exit(EXIT_FAILURE);
    dup2(order.socket, STDIN_FILENO);
    close(order.socket);
    close(child_signals_);
    for (const auto& [other, socket] : sockets_) close(socket);
    Confine(mapped_bytes_ + order.allowance_bytes);
    SizeCaches(order.allowance_bytes);
    AnswerQuestions();
    _exit(EXIT_FAILURE);
  }

  void ReportEndedWorkers() {
    signalfd_siginfo ignored{};
    if (read(child_signals_, &ignored, sizeof(ignored)) < 0) return;
    int status = 0;
    for (pid_t worker = 0; (worker = waitpid(-1, &status, WNOHANG)) > 0;) {
      const int socket = sockets_.at(worker);
      sockets_.erase(worker);
      if (socket < 0) continue;
      fcntl(socket, F_SETFL, O_NONBLOCK);  // No worker may hold up the others.
      Channel server(socket);
      server.Send(FrameKind::kEnded, std::array<int64_t, 1>{status});
      server.Flush();
      close(socket);
    }
  }

  const pid_t own_id_ = getpid();
  const int64_t mapped_bytes_ = MappedBytes();
  int child_signals_ = -1;
  std::map<pid_t, int> sockets_;  // A worker that was killed has -1 until it is reaped.
};

int Main() {
  if (!std::filesystem::is_socket("/proc/self/fd/0")) {
    std::cerr << "tensorslice-hdf5 is a helper that tensorslice-server starts by itself\n";
    return 2;
  }
  CloseAllButInput();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);
  DisarmExternalLinks();
  RegisterPluginFilters();
  RegisterDriver();
  Supervisor().Run();
  return 0;
}

}  // namespace
}  // namespace tensorslice::hdf5

// NOLINTNEXTLINE(bugprone-exception-escape): the server reports that the helper cannot start.
int main() { _exit(tensorslice::hdf5::Main()); }
