#include "output/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "streams.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

constexpr std::chrono::milliseconds kFirstDrawAfter{500};
constexpr std::chrono::milliseconds kRedrawAfter{100};
constexpr std::string_view kEraseToEndOfLine = "\x1b[K";

std::string FiguresOfTransfer(int64_t done, int64_t total, double seconds) {
  const auto rate = static_cast<int64_t>(static_cast<double>(done) / std::max(seconds, 1e-3));
  return absl::StrFormat(" %10s of %s %10s/s", FormatBytes(done), FormatBytes(total),
                         FormatBytes(rate));
}

// Returns the line to draw. The figures have fixed widths, so that the bar's width stays the same
// too. A narrow terminal loses the bar, and then the end of the line, because a line that wrapped
// could not be drawn over.
std::string Render(std::string_view verb, int64_t done, int64_t total, std::string_view details,
                   int columns) {
  constexpr int kWidestBar = 40;
  constexpr int kNarrowestBar = 8;
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const std::string figures = absl::StrFormat("%3d%%%s", static_cast<int>(share * 100), details);
  std::string line = absl::StrFormat("%-10s", verb);
  const int width =
      std::min(kWidestBar, columns - static_cast<int>(line.size() + figures.size()) - 4);
  if (width >= kNarrowestBar) {
    absl::StrAppendFormat(&line, "[%-*s] ", width,
                          std::string(static_cast<size_t>(share * width), '='));
  }
  return (line + figures).substr(0, columns - 1);
}

}  // namespace

ProgressBar::ProgressBar()
    : on_terminal_(isatty(STDERR_FILENO) != 0),
      next_draw_(Clock::now() + kFirstDrawAfter),
      direction_began_(Clock::now()) {}

ProgressBar::~ProgressBar() {
  if (drawn_) std::cerr << '\r' << kEraseToEndOfLine;
}

void ProgressBar::Update(const Progress& progress) {
  if (!on_terminal_) return;
  const Clock::time_point now = Clock::now();
  const bool receiving = progress.to_receive > 0;
  if (receiving != receiving_) {
    receiving_ = receiving;
    direction_began_ = now;
  }
  const int64_t done = receiving ? progress.received : progress.sent;
  const int64_t total = receiving ? progress.to_receive : progress.to_send;
  const bool is_summarizing = progress.to_summarize > 0;
  if (now < next_draw_ || (total == 0 && !is_summarizing)) return;
  const double seconds = std::chrono::duration<double>(now - direction_began_).count();
  const std::string line =
      is_summarizing
          ? Render("computing", progress.summarized, progress.to_summarize, "", TerminalColumns())
          : Render(receiving ? "receiving" : "sending", done, total,
                   FiguresOfTransfer(done, total, seconds), TerminalColumns());
  std::cerr << absl::StrFormat("\r%s%s", line, kEraseToEndOfLine);
  drawn_ = true;
  next_draw_ = now + kRedrawAfter;
}

}  // namespace tensorslice::cli
