#include <pthread.h>
#include <sys/resource.h>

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
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "wire/process.h"

namespace tensorslice::server {
namespace {

// How long past the grace period shutting down may take, should work be stuck in a system call.
constexpr absl::Duration kWatchdogMargin = absl::Seconds(10);

void Log(std::string_view line) { std::cerr << "tensorslice-server: " << Escape(line) << '\n'; }

// Must precede every thread, so that the signals reach only sigwait.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void PrepareForFiles() {
  // These should fail one write, not end the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The usual soft limit is low only for the sake of select(), which nothing here uses.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

void StartWatchdog(absl::Duration patience) {
  std::thread([patience] {
    absl::SleepFor(patience);
    Log("work is stuck, so exiting without waiting for it");
    std::_Exit(EXIT_FAILURE);
  }).detach();
}

absl::Status Serve(const Flags& flags, const sigset_t& stop_signals) {
  TS_ASSIGN_OR_RETURN(const auto backend, OpenDevice(flags.device));
  TS_ASSIGN_OR_RETURN(const auto store, Store::Make(flags.store));
  TS_ASSIGN_OR_RETURN(const auto server, Server::Start(flags.server, *backend, *store));
  std::cout << "listening on " << server->address() << '\n' << std::flush;

  int signal = 0;
  sigwait(&stop_signals, &signal);
  StartWatchdog(flags.shutdown_grace + kWatchdogMargin);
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
  Log("no --data, so uploads are temporary: " + directory + " is removed on exit");
  flags.store.directory = directory;
  flags.store.writable = true;
  return Serve(flags, stop_signals);
}

int Main(int argc, const char* const* argv) {
  wire::PrepareProcess();
  const sigset_t stop_signals = BlockStopSignals();
  PrepareForFiles();

  const std::variant<Flags, int> parsed = ParseFlags(argc, argv);
  const auto* flags = std::get_if<Flags>(&parsed);
  if (flags == nullptr) return *std::get_if<int>(&parsed);
  if (flags->list_devices) {
    std::cout << DescribeDevices();
    return EXIT_SUCCESS;
  }
  const absl::Status status = flags->store.directory.empty()
                                  ? ServeScratchDirectory(*flags, stop_signals)
                                  : Serve(*flags, stop_signals);
  if (!status.ok()) Log(std::string(status.message()));
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace tensorslice::server

int main(int argc, char** argv) { return tensorslice::server::Main(argc, argv); }
