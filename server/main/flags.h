#pragma once

#include <string>
#include <variant>

#include "absl/time/time.h"
#include "server/server.h"

namespace tensorslice::server {

struct Flags {
  ServerOptions server;  // The store's directory is empty if none was given.
  absl::Duration shutdown_delay = absl::Seconds(1);
  absl::Duration shutdown_grace = absl::Seconds(5);
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
  std::string device = "cpu";
  bool list_devices = false;
  bool probe = false;
  int parent = 0;  // If set, the server ends with this process.
};

// Reads the command line, and TENSORSLICE_* variables for what that leaves out. After help, the
// version or a complaint has been printed, it returns the exit status instead.
std::variant<Flags, int> ParseFlags(int argc, const char* const* argv);

}  // namespace tensorslice::server
