// A thin wrapper around CLI11, which is slow to compile and so is included by parser.cc alone.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/internal/status_macros.h"

namespace CLI {
class App;
}

namespace tensorslice::cli {

// A callback that is given an argument's text exactly as it was typed. An error refuses the
// argument.
using TakeText = std::function<absl::Status(const std::string&)>;

// Returns a callback that stores what `parse` makes of the text in `target`, which must outlive the
// parsing.
template <typename T, typename Parse>
TakeText Into(T& target, Parse parse) {
  return [&target, parse = std::move(parse)](const std::string& text) -> absl::Status {
    TS_ASSIGN_OR_RETURN(target, parse(text));
    return absl::OkStatus();
  };
}

// Returns a callback that stores the text itself in `target`.
template <typename T>
TakeText Into(T& target) {
  return Into(target, [](const std::string& text) { return absl::StatusOr<std::string>(text); });
}

// Describes one argument. It is an option if its name starts with a dash, and otherwise positional.
struct Argument {
  std::string name;
  std::string help;
  std::string placeholder;  // Stands for an option's value in the help.
  bool required = false;
  std::string environment_variable;
};

// A handle for declaring the arguments of the program or of one of its commands. It is valid while
// its Parser lives.
class Syntax {
 public:
  void Add(const Argument& argument, TakeText take) const;
  void AddFlag(const std::string& name, const std::string& help, bool& value) const;

  // Adds a command, and returns the handle for its arguments. If the command is chosen, `if_chosen`
  // runs after all arguments have been taken.
  Syntax AddCommand(const std::string& name, const std::string& summary, const std::string& footer,
                    std::function<absl::Status()> if_chosen) const;

 private:
  friend class Parser;
  explicit Syntax(CLI::App* app) : app_(app) {}

  CLI::App* app_;
};

// Parses "PROGRAM [options] COMMAND [arguments]". The program's options may also follow the
// command. Values may start with a minus sign, as long as they look like a number.
class Parser {
 public:
  Parser(const std::string& program, const std::string& version, const std::string& summary,
         const std::string& footer);
  ~Parser();

  Syntax program() { return Syntax(app_.get()); }

  // Runs the callbacks of the arguments and of the chosen command, and returns no text. If the help
  // or the version was asked for, returns that text instead.
  absl::StatusOr<std::optional<std::string>> Parse(std::span<const char* const> arguments);

  // What may follow some words, as a shell's completion needs to know.
  struct Completions {
    std::vector<std::string> words;  // The commands, or the options.
    std::string positional;          // The name of the positional argument that is due, if any.
    std::vector<std::string> program_options;  // Those given so far, with their values.
  };
  Completions CompletionsAfter(std::span<const char* const> arguments, bool wants_options) const;

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace tensorslice::cli
