#include "flags.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "device.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr const char* kFooter = R"(
Each flag can also be set as a variable: --read-mode as TENSORSLICE_READ_MODE, and so on.
Sizes take units: 512KiB, 20GB.

Examples:
  tensorslice-server --data ~/scans
  tensorslice-server --data /srv/tensors --writable --quota 100GiB --listen 0.0.0.0:50051)";

// /tmp is often kept in memory, which would defeat spooling.
std::string DefaultTemporaryDirectory() {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): no threads yet.
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

// CLI11 lets a negative size through, and one that int64_t cannot hold.
CLI::Validator SizeWithUnit() {
  const auto convert = [](std::string& text) -> std::string {
    const std::string given = text;
    std::string complaint = CLI::AsSizeValue(/*kb_is_1000=*/true)(text);
    int64_t bytes = 0;
    const bool fits = given.find('-') == std::string::npos && absl::SimpleAtoi(text, &bytes);
    if (fits || !complaint.empty()) return complaint;
    return Quote(given) + " is not a size from 0 to 2^63 - 1 bytes";
  };
  return {convert, "SIZE"};
}

std::string VariableFor(const CLI::Option& option) {
  return "TENSORSLICE_" +
         absl::AsciiStrToUpper(absl::StrReplaceAll(option.get_lnames().front(), {{"-", "_"}}));
}

// CLI11 passes over a variable whose value is invalid. A typing error must stop the server
// instead, so each variable that no flag overrides is fed to its option like an argument.
void ApplyVariables(const std::vector<CLI::Option*>& options) {
  for (CLI::Option* option : options) {
    const std::string name = VariableFor(*option);
    const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
    if (value == nullptr || *value == '\0' || option->count() > 0) continue;
    try {
      option->add_result(value)->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(name, error.what());
    }
  }
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  std::string data;
  std::string temporary = DefaultTemporaryDirectory();
  std::string read_mode = "map";
  int64_t quota = 0;
  double grace_seconds = 5;
  const CLI::Validator size = SizeWithUnit();

  CLI::App app("Serves slices of tensors, and ranges, over gRPC.", "tensorslice-server");
  app.footer(kFooter);
  app.set_version_flag("--version", "tensorslice-server " TENSORSLICE_VERSION);
  app.add_flag("--list-devices", flags.list_devices, "Print the choices for --device and exit");
  CLI::Option* const quota_option =
      app.add_option("--quota", quota, "The most that all uploads together may take")
          ->transform(size);
  const std::vector<CLI::Option*> options = {
      quota_option,
      app.add_option("--listen", flags.server.listen, "HOST:PORT or unix:PATH; port 0 picks one")
          ->capture_default_str(),
      app.add_option("--data", data, "The directory to serve; without it, a temporary one"),
      app.add_flag("--writable", flags.store.writable,
                   "Allow uploads to --data, and deleting them"),
      app.add_flag("--follow-outside-links", flags.store.follow_outside_links,
                   "Follow symbolic links that lead out of --data"),
      app.add_option("--read-mode", read_mode, "pread maps no file, for network file systems")
          ->check(CLI::IsMember({"map", "pread"}))
          ->capture_default_str(),
      app.add_option("--temp-dir", temporary, "Where large inputs and a temporary store are kept")
          ->capture_default_str(),
      app.add_option("--device", flags.device, "What runs the kernels: cpu, opencl or opencl:N")
          ->check([](const std::string& name) {
            return IsDeviceName(name) ? "" : Quote(name) + " is not cpu, opencl or opencl:N";
          })
          ->capture_default_str(),
      app.add_option("--threads", flags.server.threads, "For kernels; 0 uses every allowed core")
          ->check(CLI::Range(0, 1024))
          ->capture_default_str(),
      app.add_option("--chunk-size", flags.server.chunk_bytes, "Of each streamed message")
          ->transform(size)
          ->capture_default_str(),
      app.add_option("--shutdown-grace", grace_seconds, "Seconds that calls get after SIGTERM")
          ->check(CLI::Range(0.0, 86400.0))
          ->capture_default_str(),
  };

  try {
    app.parse(argc, argv);
    ApplyVariables(options);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    std::cerr << "tensorslice-server: " << Escape(error.what()) << " (see --help)\n";
    return 2;
  }

  flags.server.spool_directory = temporary;
  flags.store.directory = data;
  flags.store.read_mode = read_mode == "pread" ? ReadMode::kPread : ReadMode::kMap;
  if (quota_option->count() > 0) flags.store.quota_bytes = quota;
  flags.shutdown_grace = absl::Seconds(grace_seconds);
  return flags;
}

}  // namespace tensorslice::server
