// Puts servers under load and reports how they did. docs/load-testing.md defines the figures.
#pragma once

#include <functional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "load/options.h"
#include "load/report.h"

namespace tensorslice::load {

// A callback that is given one line on what is happening now, which replaces the line before.
using ShowProgress = std::function<void(const std::string&)>;

// Runs a load test. Fails only if the test could not begin; what goes wrong later is in the report.
// `stop` ends the test early, with the figures so far. The test always removes its uploads, or
// names those that it could not remove.
absl::StatusOr<Report> Run(const Options& options, const std::stop_token& stop,
                           const ShowProgress& show);

}  // namespace tensorslice::load
