#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <system_error>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "device.h"
#include "flags.h"
#include "io/file.h"
#include "server/probe.h"
#include "server/usage.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "wire/process.h"

namespace tensorslice::server {
namespace {

// Shutting down may take this long past the grace period, should work be stuck in a system call.
constexpr absl::Duration kWatchdogMargin = absl::Seconds(10);

// For an error that ends the process, and so must not wait for the log.
void PrintError(std::string_view line) {
  std::cerr << "tensorslice-server: " << Escape(line) << '\n';
}

// This must precede every thread, so that the signals reach only sigwait.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void PrepareForFiles() {
  // These signals should fail one write, not end the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // A parent can leave SIGCHLD ignored, and nobody would then learn how an HDF5 worker has ended.
  std::signal(SIGCHLD, SIG_DFL);
  // The usual soft limit is low only for the sake of select(), which nothing here uses.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

void StartWatchdog(absl::Duration patience) {
  std::thread([patience] {
    absl::SleepFor(patience);
    PrintError("work is stuck, so exiting without waiting for it");
    std::_Exit(EXIT_FAILURE);
  }).detach();
}

// Returns the signal, or 0 if the parent has gone. The kernel's own notice of that would come when
// the parent's starting thread ends.
int AwaitStop(const sigset_t& stop_signals, pid_t parent) {
  constexpr timespec kPause{.tv_nsec = 200'000'000};
  while (parent == 0 || getppid() == parent) {
    const int signal = sigtimedwait(&stop_signals, nullptr, parent == 0 ? nullptr : &kPause);
    if (signal > 0) return signal;
  }
  return 0;
}

absl::Status Serve(const Flags& flags, bool is_temporary, const sigset_t& stop_signals) {
  TS_ASSIGN_OR_RETURN(const ServerOptions options, WithDefaults(flags.server));
  FitAllocatorTo(options.memory_limit);
  TS_ASSIGN_OR_RETURN(const auto backend, OpenDevice(flags.device));
  Log log(flags.log_level, flags.log_format);
  TS_ASSIGN_OR_RETURN(const auto server, Server::Start(options, *backend, log));
  if (is_temporary) {
    log.Write(LogLevel::kInfo,
              "no --data, so uploads are temporary: the directory is removed on exit",
              {{"directory", flags.server.store.directory.native()}});
  }
  std::cout << "listening on " << server->address() << '\n';
  if (!flags.server.metrics_listen.empty())
    std::cout << "metrics on " << server->metrics_address() << '\n';
  if (!options.http_listen.empty()) std::cout << "http on " << server->http_address() << '\n';
  if (!options.local_listen.empty())
    std::cout << "listening on local:" << options.local_listen << '\n';
  std::cout.flush();

  const int signal = AwaitStop(stop_signals, flags.parent);
  log.Write(LogLevel::kInfo, "shutting down");
  StartWatchdog(flags.shutdown_delay + flags.shutdown_grace + kWatchdogMargin);
  // Balancers go on sending calls until they notice. Someone at a terminal is not kept waiting.
  server->BecomeUnready();
  const timespec delay = absl::ToTimespec(flags.shutdown_delay);
  if (signal == SIGTERM) sigtimedwait(&stop_signals, nullptr, &delay);
  server->Shutdown(flags.shutdown_grace);
  return absl::OkStatus();
}

absl::Status ServeScratchDirectory(Flags flags, const sigset_t& stop_signals) {
  const std::filesystem::path& parent = flags.server.spool_directory;
  std::string directory = parent / "tensorslice-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) {
    return WithContext(io::ErrnoError(errno, "make a temporary directory in", parent.string()),
                       "give --data or --temp-dir");
  }
  const absl::Cleanup remove = [&directory] {
    std::error_code ignored;
    std::filesystem::remove_all(directory, ignored);
  };
  flags.server.store.directory = directory;
  flags.server.store.writable = true;
  return Serve(flags, /*is_temporary=*/true, stop_signals);
}

absl::Status Execute(const Flags& flags, const sigset_t& stop_signals) {
  if (flags.list_devices) {
    std::cout << DescribeDevices();
    return absl::OkStatus();
  }
  if (flags.probe) {
    const std::string& address = flags.server.metrics_listen;
    return WithContext(ProbeHttp(address, "/readyz", absl::Seconds(3)),
                       Quote(address) + " is not ready");
  }
  return flags.server.store.directory.empty() ? ServeScratchDirectory(flags, stop_signals)
                                              : Serve(flags, /*is_temporary=*/false, stop_signals);
}

int Main(int argc, const char* const* argv) {
  wire::PrepareProcess();
  const sigset_t stop_signals = BlockStopSignals();
  PrepareForFiles();

  const std::variant<Flags, int> parsed = ParseFlags(argc, argv);
  const auto* flags = std::get_if<Flags>(&parsed);
  if (flags == nullptr) return *std::get_if<int>(&parsed);
  const absl::Status status = Execute(*flags, stop_signals);
  if (!status.ok()) PrintError(std::string(status.message()));
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace tensorslice::server

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws this far.
int main(int argc, char** argv) { return tensorslice::server::Main(argc, argv); }
