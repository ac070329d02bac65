#pragma once

#include <chrono>

#include "tensorslice/client.h"

namespace tensorslice::cli {

// Shows a transfer's progress as one line on standard error, if that is a terminal and the transfer
// has lasted long enough to be waited for. The line is erased when the bar is destroyed.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void Update(const Progress& progress);

 private:
  using Clock = std::chrono::steady_clock;

  bool on_terminal_;
  bool drawn_ = false;
  bool receiving_ = false;
  Clock::time_point next_draw_;
  Clock::time_point direction_began_;
};

}  // namespace tensorslice::cli
