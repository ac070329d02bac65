#pragma once

#include <string>
#include <variant>

#include "absl/time/time.h"
#include "server/server.h"
#include "server/store.h"

namespace tensorslice::server {

struct Flags {
  ServerOptions server;
  StoreOptions store;  // The directory is empty if none was given.
  absl::Duration shutdown_grace;
  std::string device = "cpu";
  bool list_devices = false;
};

// Reads the command line, and TENSORSLICE_* variables for what that leaves out. After help, the
// version or a complaint has been printed, it returns the exit status instead.
std::variant<Flags, int> ParseFlags(int argc, const char* const* argv);

}  // namespace tensorslice::server
