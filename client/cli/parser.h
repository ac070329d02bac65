// What the command needs of CLI11, which is slow to compile and is included by parser.cc alone.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorslice/internal/status_macros.h"

namespace CLI {
class App;
}

namespace tensorslice::cli {

// Takes an argument's text exactly as it was typed.
using TakeText = std::function<absl::Status(const std::string&)>;

// Stores what `parse` makes of the text.
template <typename T, typename Parse>
TakeText Into(T& target, Parse parse) {
  return [&target, parse = std::move(parse)](const std::string& text) -> absl::Status {
    TS_ASSIGN_OR_RETURN(target, parse(text));
    return absl::OkStatus();
  };
}

template <typename T>
TakeText Into(T& target) {
  return Into(target, [](const std::string& text) { return absl::StatusOr<std::string>(text); });
}

// An unset shell variable must not turn a conditional request into an unconditional one.
inline absl::StatusOr<std::string> NotEmpty(const std::string& text) {
  if (text.empty()) return absl::InvalidArgumentError("cannot be empty");
  return text;
}

// A name that starts with a dash is an option's; any other is a positional argument's.
struct Argument {
  std::string name;
  std::string help;
  std::string placeholder;  // Stands for an option's value in the help.
  bool required = false;
  std::string environment_variable;
};

// The arguments of the program or of one of its commands. Valid while its Parser lives.
class Syntax {
 public:
  void Add(const Argument& argument, TakeText take) const;
  void AddFlag(const std::string& name, const std::string& help, bool& value) const;

  // `if_chosen` runs once all arguments were taken.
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

  // Returns the help or the version if that was asked for.
  absl::StatusOr<std::optional<std::string>> Parse(std::span<const char* const> arguments);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace tensorslice::cli
