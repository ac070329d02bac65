// What a command line asks for.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/time/time.h"
#include "encode/colormap.h"
#include "format/raw.h"
#include "load/options.h"
#include "tensorslice/batch.h"
#include "tensorslice/catalog.h"
#include "tensorslice/client.h"

namespace tensorslice::cli {

struct LocalFile {
  std::string path;                      // "-" is standard input.
  std::optional<std::string> key;        // Which tensor of a file that has several.
  std::optional<format::RawLayout> raw;  // If set, the file is only elements.
};

// Where a result goes. By default it is printed.
struct OutputOptions {
  std::optional<std::string> path;  // "-" is standard output.
  std::string key = "tensor";       // The result's name in a .safetensors or .npz file.
  bool dry_run = false;
  bool as_stored = false;  // Unless it is set, what is for people to read is decoded.
  Shading shading;
  std::optional<std::string> index_text;  // The index as typed, for suggesting another.
};

using SourceArgument = std::variant<Stored, LocalFile>;

struct ListCommand {
  std::string pattern;
  bool skipped = false;  // Show only what cannot be served.
  bool names_only = false;
  std::optional<int64_t> depth;
};

struct LoadCommand {
  load::Options options;  // The servers and the timeout come from the Settings.
  std::optional<std::string> html_path;
};

// What commands have in common.
struct Settings {
  std::string server = "127.0.0.1:50051";
  absl::Duration timeout = absl::InfiniteDuration();  // For each call to the server.
  ClientOptions client;
  bool verbose = false;
  bool json = false;
};

// What every command that calls a server is given.
struct Context {
  Client client;
  Settings settings;

  CallOptions MakeCallOptions() const { return {.timeout = settings.timeout}; }
};

// A function of commands/commands.h, bound to its arguments.
using Command = std::function<absl::Status(const Context&)>;

struct Invocation {
  Settings settings;
  Command command;
  std::string text;  // Without a command, as for --help, this is printed and no server is called.
};

}  // namespace tensorslice::cli
