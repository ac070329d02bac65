#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <iostream>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "commands/commands.h"
#include "load/load.h"
#include "output/output_file.h"
#include "streams.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

std::atomic<int> caught_signal = 0;

// Turns the first SIGINT, SIGTERM or SIGHUP into a request to stop. A later one does what it would
// have done without this, so that a user can give up on a server that hangs.
class StopOnSignal {
 public:
  StopOnSignal() {
    for (Handling& handling : earlier_) {
      handling.handler = std::signal(handling.number, [](int number) { caught_signal = number; });
      if (handling.handler == SIG_IGN) std::signal(handling.number, SIG_IGN);
    }
    watcher_ = std::jthread([this](const std::stop_token& closing) { Watch(closing); });
  }

  std::stop_token token() const { return stop_.get_token(); }

 private:
  struct Handling {
    int number = 0;
    void (*handler)(int) = SIG_DFL;
  };

  // Polls for a signal and requests the stop, which a signal handler cannot safely do itself.
  void Watch(const std::stop_token& closing) {
    constexpr std::chrono::milliseconds kPollPeriod{20};
    constexpr int kPollsToIgnoreRepeats = 10;  // timeout(1), for one, sends its signal twice.
    for (int polls = 0; polls < kPollsToIgnoreRepeats && !closing.stop_requested();) {
      std::this_thread::sleep_for(kPollPeriod);
      if (caught_signal == 0) continue;
      stop_.request_stop();
      ++polls;
    }
    for (const Handling& handling : earlier_) std::signal(handling.number, handling.handler);
  }

  std::array<Handling, 3> earlier_ = {{{SIGINT}, {SIGTERM}, {SIGHUP}}};
  std::stop_source stop_;
  std::jthread watcher_;
};

// Draws over the last line, if standard error is a terminal. The line is cut to the terminal's
// width, because one that wrapped could not be drawn over.
void ShowProgress(const std::string& line) {
  if (isatty(STDERR_FILENO) == 0) return;
  std::cerr << "\r" + line.substr(0, TerminalColumns() - 1) + "\x1b[K";
}

absl::StatusOr<load::Options> WithSettings(load::Options options, const Settings& settings) {
  options.client = settings.client;
  // Any of these is one address, whatever commas it has. The client refuses an empty list.
  const std::string& list = settings.server;
  if (!options.failover && !list.starts_with("ipv4:") && !list.starts_with("ipv6:") &&
      !list.starts_with("local:"))
    options.servers = absl::StrSplit(list, ',', absl::SkipWhitespace());
  if (options.servers.empty()) options.servers = {list};
  for (std::string& server : options.servers) absl::StripAsciiWhitespace(&server);
  if (settings.timeout != absl::InfiniteDuration()) options.timeout = settings.timeout;
  return options;
}

absl::Status RunAndReport(const LoadCommand& command, const Settings& settings) {
  TS_ASSIGN_OR_RETURN(const load::Options options, WithSettings(command.options, settings));
  std::unique_ptr<OutputFile> page;  // Made first, so that a bad path does not cost a run.
  if (command.html_path) {
    TS_ASSIGN_OR_RETURN(page, OutputFile::Create(*command.html_path));
  }
  const StopOnSignal stop;
  const absl::StatusOr<load::Report> report = load::Run(options, stop.token(), ShowProgress);
  ShowProgress("");
  // The code is replaced, so that the error is not mistaken for the command's own deadline passing.
  if (!report.ok()) return absl::AbortedError(report.status().message());

  absl::Status written;
  if (page) {
    written = page->WriteText(load::ToHtml(*report));
    if (written.ok()) written = page->Commit();
  }
  std::cout << (settings.json ? load::ToJson(*report) : load::ToText(*report)) << std::flush;
  if (!written.ok() || report->failures.empty()) return written;
  return absl::AbortedError(absl::StrJoin(report->failures, "; "));
}

}  // namespace

absl::Status RunCompare(const std::array<std::string, 2>& paths,
                        const std::optional<std::string>& html_path, const Context& /*context*/) {
  constexpr int64_t kMaxReportBytes = int64_t{256} << 20U;
  std::array<load::SavedReport, 2> reports;
  for (size_t i = 0; i < reports.size(); ++i) {
    reports[i].name = paths[i];
    TS_ASSIGN_OR_RETURN(reports[i].json, ReadUtf8(paths[i], kMaxReportBytes));
  }
  TS_ASSIGN_OR_RETURN(const load::Comparison comparison, load::Compare(reports));
  std::cout << comparison.text;
  if (!html_path) return absl::OkStatus();
  TS_ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> page, OutputFile::Create(*html_path));
  TS_RETURN_IF_ERROR(page->WriteText(comparison.html));
  return page->Commit();
}

absl::Status RunLoad(const LoadCommand& command, const Context& context) {
  absl::Status status = RunAndReport(command, context.settings);
  if (caught_signal == 0) return status;
  // Dying of the signal tells a calling script to stop too.
  if (!status.ok()) std::cerr << "tensorslice: " << Escape(std::string(status.message())) << '\n';
  std::raise(caught_signal);
  return absl::CancelledError("interrupted");
}

}  // namespace tensorslice::cli
