#include "flags.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "device.h"
#include "io/spool.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr const char* kFooter = R"(
Each flag can also be set as a variable: --read-mode as TENSORSLICE_READ_MODE, and so on.
Sizes take units: 512KiB, 20GB.

Examples:
  tensorslice-server --data ~/scans
  tensorslice-server --data s3://scans/2026 --mount results=/srv/results --writable
  tensorslice-server --data /srv/tensors --writable --quota 100GiB --listen 0.0.0.0:50051)";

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

// Declares flags under a heading, and remembers them for ApplyVariables.
class FlagGroup {
 public:
  FlagGroup(CLI::App& app, const char* heading, std::vector<CLI::Option*>& all)
      : app_(app), heading_(heading), all_(all) {}

  CLI::Option* Switch(const char* name, bool& value, const char* help) {
    return Keep(app_.add_flag(name, value, help));
  }

  template <typename T>
  CLI::Option* Value(const char* name, T& value, const char* help) {
    return Keep(app_.add_option(name, value, help)->capture_default_str());
  }

  // An unset shell variable must not turn protection off.
  CLI::Option* File(const char* name, std::string& path, const char* help) {
    return Value(name, path, help)->type_name("FILE")->check([](const std::string& text) {
      return text.empty() ? "cannot be empty" : "";
    });
  }

  template <typename T>
  void Size(const char* name, T& bytes, const char* help) {
    Keep(app_.add_option_function<int64_t>(
             name, [&bytes](int64_t given) { bytes = given; }, help))
        ->transform(SizeWithUnit());
  }

  void Seconds(const char* name, absl::Duration& value, double least, const char* help) {
    const auto set = [=, &value](double given) {
      if (std::isnan(given) || given < least || given > 86400) {
        throw CLI::ValidationError(
            name, absl::StrFormat("%g is not from %g to 86400 seconds", given, least));
      }
      value = absl::Seconds(given);
    };
    Keep(app_.add_option_function<double>(name, set, help))
        ->type_name("SECONDS")
        ->default_str(absl::StrFormat("%g", absl::ToDoubleSeconds(value)));
  }

  // `names` are in the order of the enum's values.
  template <typename Enum>
  void Choice(const char* name, Enum& value, const std::vector<std::string>& names,
              const char* help) {
    const auto set = [&value, names](const std::string& given) {
      value = static_cast<Enum>(std::ranges::find(names, given) - names.begin());
    };
    Keep(app_.add_option_function<std::string>(name, set, help))
        ->check(CLI::IsMember(names))
        ->default_str(names[static_cast<size_t>(value)]);
  }

  // A flag that may be repeated. A variable can hold several values, with ';' between them.
  template <typename T, typename Parse>
  void List(const char* name, const char* form, std::vector<T>& values, Parse parse,
            const char* help) {
    const auto set = [name, parse, &values](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) {
        absl::StatusOr<T> value = parse(text);
        if (!value.ok()) throw CLI::ValidationError(name, std::string(value.status().message()));
        values.push_back(*std::move(value));
      }
    };
    Keep(app_.add_option_function<std::vector<std::string>>(name, set, help))
        ->type_name(form)
        ->delimiter(';')
        ->allow_extra_args(false);
  }

 private:
  CLI::Option* Keep(CLI::Option* option) { return all_.emplace_back(option->group(heading_)); }

  CLI::App& app_;
  const char* heading_;
  std::vector<CLI::Option*>& all_;
};

absl::StatusOr<NamedMount> ParseMount(const std::string& pair) {
  const size_t equals = pair.find('=');
  if (equals == std::string::npos || equals + 1 == pair.size() || pair.find("://") < equals)
    return absl::InvalidArgumentError("it takes NAME=WHERE");
  return NamedMount{pair.substr(0, equals), pair.substr(equals + 1)};
}

void AddServing(FlagGroup group, Flags& flags, std::string& data, std::string& temporary) {
  group.Value("--listen", flags.server.listen, "HOST:PORT or unix:PATH; port 0 picks one");
  group
      .Value("--local-listen", flags.server.local_listen,
             "Also serve local:PATH, which writes results into callers' memory")
      ->type_name("PATH");
  group.Value(
      "--data", data,
      "A folder, a file, s3://BUCKET/PREFIX or a URL to serve; without it, a temporary folder");
  group.List("--mount", "NAME=WHERE", flags.server.store.mounts, ParseMount,
             "Also serve such a place, under NAME/; repeatable");
  group.List(
      "--join", "NAME=GLOB:AXIS", flags.server.store.joins, NamedJoin::Parse,
      "Serve the tensors or groups that match as one, as in 'era5=daily/*:time'; repeatable");
  group.Switch("--writable", flags.server.store.writable,
               "Allow uploads to the first folder, and deleting them");
  group.Switch("--immutable", flags.server.store.immutable,
               "Promise that served files never change, so that copies agree on versions");
  group.Switch("--follow-outside-links", flags.server.store.follow_outside_links,
               "Follow symbolic links that lead out of --data");
  group.List(
      "--raw", "GLOB=TYPE[:SHAPE[:OFFSET]]", flags.server.store.declared_formats,
      format::DeclareRawFormat,
      "Serve headerless files, as in '*.bin=uint16' or 'a/*.f32=float32:-1,128'; repeatable");
  group.Choice("--read-mode", flags.server.store.read_mode, {"map", "pread"},
               "pread maps no file, for network file systems");
  group.Value("--temp-dir", temporary, "Where large inputs and a temporary store are kept");
  group.Value("--device", flags.device, "What runs the kernels: cpu, opencl or opencl:N")
      ->check([](const std::string& name) {
        return IsDeviceName(name) ? "" : Quote(name) + " is not cpu, opencl or opencl:N";
      });
}

void AddLimits(FlagGroup group, Flags& flags) {
  ServerOptions& server = flags.server;
  group.Value("--threads", server.threads, "For kernels; 0 uses every allowed core")
      ->check(CLI::Range(0, 1024));
  group.Size("--memory-limit", server.memory_limit,
             "For all calls together; by default half of the allowed memory");
  group.Size("--cache-size", server.store.cache_bytes,
             "For decoded chunks, within that; by default a quarter of it, and 0 for none");
  group.Size("--shared-memory-limit", server.shared_memory_limit,
             "For local callers' memory that it writes; by default half of the allowed memory");
  group.Size("--quota", flags.server.store.quota_bytes,
             "The most that all uploads together may take");
  group.Size("--spool-limit", server.spool_limit,
             "For all inputs and results in --temp-dir; by default half of its free space");
  group.Size("--chunk-size", server.chunk_bytes, "Of each streamed message; by default 1MiB");
  group.Seconds("--stall-timeout", server.stall_timeout, 0.1,
                "For a client to send or take one message");
  group.Seconds("--max-connection-age", server.max_connection_age, 0,
                "Before a client is asked to reconnect, and so finds new replicas; 0 is never");
}

void AddRemote(FlagGroup group, remote::RemoteOptions& remote) {
  group.File("--url-token-file", remote.token_file, "A bearer token for the web server");
  group.Switch("--no-sign-request", remote.is_anonymous,
               "Read buckets anonymously, even if there are keys");
  group.Switch("--requester-pays", remote.pays_for_requests,
               "Agree to pay for reading buckets that ask it");
  group.Seconds("--remote-timeout", remote.timeout, 1,
                "For a request to connect or to go on, before it is repeated");
  group.Seconds("--lookup-ttl", remote.lookup_ttl, 0,
                "For how long a name is taken to lead to the same object");
}

void AddAccess(FlagGroup group, ServerOptions& server) {
  group.File("--tls-cert", server.tls.certificate, "The server's PEM certificate and its chain");
  group.File("--tls-key", server.tls.key, "Its PEM key");
  group.File("--tls-client-ca", server.tls.client_authority,
             "Ask clients for certificates that this has signed");
  group.File("--token-file", server.token_file, "Lines of 'TOKEN read-only' or 'TOKEN read-write'");
}

absl::StatusOr<std::string> ParseHost(const std::string& host) {
  if (!host.empty() && host.find_first_of(":/") == std::string::npos) return host;
  return absl::InvalidArgumentError(Quote(host) + " is not a name alone, such as data.example.org");
}

absl::StatusOr<std::string> ParseOrigin(std::string origin) {
  if (origin.ends_with('/')) origin.pop_back();
  const size_t slashes = origin.find("://");
  if (origin == "*" || (slashes != std::string::npos && origin.rfind('/') == slashes + 2))
    return origin;
  return absl::InvalidArgumentError(Quote(origin) +
                                    " is not an origin, such as https://viewer.example.org");
}

void AddHttp(FlagGroup group, ServerOptions& server) {
  group.Value("--http-listen", server.http_listen,
              "HOST:PORT for Zarr, slices and a page to browse");
  group.List("--http-host", "NAME", server.http_hosts, ParseHost,
             "A name that clients use for it, beside addresses and localhost; repeatable");
  group.List("--http-origin", "ORIGIN", server.http_origins, ParseOrigin,
             "A site whose pages may read from it, or * for all; repeatable");
}

void AddOperations(FlagGroup group, Flags& flags) {
  group.Value("--metrics-listen", flags.server.metrics_listen,
              "HOST:PORT for /metrics, /livez and /readyz, in plain HTTP");
  group.Choice("--log-level", flags.log_level, {"debug", "info", "warning", "error"},
               "debug logs every call");
  group.Choice("--log-format", flags.log_format, {"text", "json"},
               "Of the lines on standard error");
  group.Seconds("--shutdown-delay", flags.shutdown_delay, 0,
                "After SIGTERM, unready but still serving");
  group.Seconds("--shutdown-grace", flags.shutdown_grace, 0,
                "After that, for running calls to finish");
  group.Value("--parent", flags.parent, "Exit when this process, which has started it, has gone")
      ->type_name("PID")
      ->default_str("");
}

// CLI11's own `needs` would not see a variable.
void CheckCompanions(const Flags& flags) {
  const TlsFiles& tls = flags.server.tls;
  if (tls.certificate.empty() != tls.key.empty())
    throw CLI::ValidationError("--tls-cert and --tls-key need each other");
  if (tls.key.empty() && !tls.client_authority.empty())
    throw CLI::ValidationError("--tls-client-ca needs --tls-cert and --tls-key");
  if (flags.probe && flags.server.metrics_listen.empty())
    throw CLI::ValidationError("--probe needs --metrics-listen");
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  std::string data;
  std::string temporary = io::TemporaryDirectory();

  CLI::App app("Serves slices of tensors, and ranges, over gRPC.", "tensorslice-server");
  app.footer(kFooter);
  app.set_version_flag("--version", "tensorslice-server " TENSORSLICE_VERSION);
  app.add_flag("--list-devices", flags.list_devices, "Print the choices for --device and exit");
  app.add_flag("--probe", flags.probe, "Exit with 0 if the server at --metrics-listen is ready");
  std::vector<CLI::Option*> options;
  AddServing({app, "Serving", options}, flags, data, temporary);
  AddRemote({app, "Buckets and URLs (AWS_* variables apply)", options}, flags.server.store.remote);
  AddHttp({app, "HTTP", options}, flags.server);
  AddLimits({app, "Limits", options}, flags);
  AddAccess({app, "Access (the files are reloaded when they change)", options}, flags.server);
  AddOperations({app, "Operations", options}, flags);

  try {
    app.parse(argc, argv);
    ApplyVariables(options);
    CheckCompanions(flags);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    std::cerr << "tensorslice-server: " << Escape(error.what()) << " (see --help)\n";
    return 2;
  }

  flags.server.spool_directory = temporary;
  flags.server.store.directory = data;
  return flags;
}

}  // namespace tensorslice::server
