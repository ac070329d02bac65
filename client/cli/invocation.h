// What a command line asks for.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/time/time.h"
#include "format/raw.h"
#include "load/options.h"
#include "output/colormap.h"
#include "tensorslice/batch.h"
#include "tensorslice/catalog.h"
#include "tensorslice/client.h"

namespace tensorslice::cli {

struct LocalFile {
  std::string path;                      // "-" is standard input.
  std::optional<std::string> key;        // Which tensor of a file that has several.
  std::optional<format::RawLayout> raw;  // If set, the file is only elements.
};

// How numbers become shades. By default the lowest is the first, and the highest the last.
struct Shading {
  std::optional<std::pair<double, double>> range;
  std::optional<Colormap> colormap;
};

// Where a result goes. By default it is printed.
struct OutputOptions {
  std::optional<std::string> path;  // "-" is standard output.
  std::string key = "tensor";       // The result's name in a .safetensors or .npz file.
  bool dry_run = false;
  Shading shading;
  std::optional<std::string> index_text;  // The index as typed, for suggesting another.
};

struct SliceCommand {
  std::variant<Stored, LocalFile> source;
  Operation operation;
  OutputOptions output;
};

struct ShowCommand {
  std::variant<Stored, LocalFile> source;
  Operation operation;
  Shading shading;
  bool draws = false;  // Whether to draw even if the output is no terminal.
};

struct RangeCommand {
  Range range;
  OutputOptions output;
};

struct PutCommand {
  std::string name;
  LocalFile file;
  UploadOptions upload;
  std::optional<std::string> attributes;  // By default, the file's attributes.
};

struct ListCommand {
  std::string pattern;
  bool skipped = false;  // Show only what cannot be served.
  bool names_only = false;
  std::optional<int64_t> depth;
};

// Prints the names and folders that a shell may put in place of `start`.
struct CompleteNameCommand {
  std::string start;
};

struct InfoCommand {
  std::string name;
};

struct RemoveCommand {
  Stored tensor;
};

struct HealthCommand {};

struct ServerInfoCommand {};

struct LoadCommand {
  load::Options options;  // The servers and the timeout come from the Settings.
  std::optional<std::string> html_path;
};

struct CompareCommand {
  std::array<std::string, 2> paths;
  std::optional<std::string> html_path;
};

// The command for --help and --version, which prints `text` and calls no server.
struct TextCommand {
  std::string text;
};

using Command = std::variant<TextCommand, SliceCommand, ShowCommand, RangeCommand, PutCommand,
                             ListCommand, InfoCommand, RemoveCommand, HealthCommand,
                             ServerInfoCommand, LoadCommand, CompareCommand, CompleteNameCommand>;

// What commands have in common.
struct Settings {
  std::string server = "127.0.0.1:50051";
  absl::Duration timeout = absl::InfiniteDuration();  // For each call to the server.
  ClientOptions client;
  bool verbose = false;
  bool json = false;
};

struct Invocation {
  Settings settings;
  Command command;
};

}  // namespace tensorslice::cli
