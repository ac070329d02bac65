#include "arguments/parser.h"

#include <CLI/CLI.hpp>
#include <ranges>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

// CLI11 takes "-.5" for an option, "[[77]]" for an escaped "[7]" and "--axes=" for an option that
// still needs its value. Such values get this prefix before CLI11 sees them, and lose it
// afterwards.
constexpr char kEscapePrefix = ' ';

bool NeedsEscaping(std::string_view value) {
  if (value.empty() || value == "++" || value.starts_with("-inf")) return true;
  if (value.size() > 1 && value[0] == '-') return value[1] == '.' || absl::ascii_isdigit(value[1]);
  return value[0] == kEscapePrefix || value[0] == '[' || value[0] == '{';
}

std::string EscapeArgument(std::string argument) {
  const size_t value_at = argument.starts_with("--") ? argument.find('=') + 1 : 0;
  if (NeedsEscaping(argument.substr(value_at))) argument.insert(value_at, 1, kEscapePrefix);
  return argument;
}

std::string UnescapeValue(const std::string& value) {
  return value.substr(value.starts_with(kEscapePrefix) ? 1 : 0);
}

// CLI11's callbacks can fail only by throwing.
void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw CLI::ValidationError(std::string(status.message()));
}

// Returns the error for a command line that did not parse. CLI11 complains first of what is
// missing, but a word that it does not know is the better clue, so that is reported instead.
absl::Status UsageError(const CLI::App& app, const std::string& what) {
  std::string command = app.get_name();
  for (const CLI::App* chosen : app.get_subcommands()) command += " " + chosen->get_name();
  std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
  std::erase(unknown, "--");
  std::string complaint = Escape(what);
  if (!unknown.empty()) {
    const bool is_command = app.get_subcommands().empty() && !unknown[0].starts_with('-');
    complaint = (is_command ? "unknown command " : "unexpected argument ") +
                Quote(UnescapeValue(unknown[0]));
  }
  return absl::InvalidArgumentError(absl::StrFormat("%s (see '%s --help')", complaint, command));
}

// Prints the help's footer as it is written. Current releases of CLI11 would run its examples
// together.
class VerbatimFooter final : public CLI::Formatter {
 public:
  std::string make_footer(const CLI::App* /*app*/) const override { return ""; }
  std::string make_help(const CLI::App* app, std::string name,
                        CLI::AppFormatMode mode) const override {
    std::string help = Formatter::make_help(app, std::move(name), mode);
    absl::StripTrailingAsciiWhitespace(&help);
    return help + "\n\n" + app->get_footer();
  }
};

}  // namespace

void Syntax::Add(const Argument& argument, TakeText take) const {
  const auto take_or_throw = [name = argument.name,
                              take = std::move(take)](const std::string& text) {
    ThrowIfError(WithContext(take(UnescapeValue(text)), name));
  };
  app_->add_option_function<std::string>(argument.name, take_or_throw, argument.help)
      ->type_name(argument.placeholder)
      ->required(argument.required)
      ->envname(argument.environment_variable);
}

void Syntax::AddFlag(const std::string& name, const std::string& help, bool& value) const {
  app_->add_flag(name, value, help);
}

Syntax Syntax::AddCommand(const std::string& name, const std::string& summary,
                          const std::string& footer,
                          std::function<absl::Status()> if_chosen) const {
  CLI::App* command = app_->add_subcommand(name, summary)->group("Commands")->footer(footer);
  command->callback([if_chosen = std::move(if_chosen)] { ThrowIfError(if_chosen()); });
  return Syntax(command);
}

Parser::Parser(const std::string& program, const std::string& version, const std::string& summary,
               const std::string& footer)
    : app_(std::make_unique<CLI::App>(summary, program)) {
  app_->formatter(std::make_shared<VerbatimFooter>());
  app_->get_formatter()->label("SUBCOMMAND", "COMMAND");
  app_->footer(footer)->fallthrough()->require_subcommand(0, 1);
  app_->set_version_flag("--version", program + " " + version, "Print the version and exit");
}

Parser::~Parser() = default;

absl::StatusOr<std::optional<std::string>> Parser::Parse(std::span<const char* const> arguments) {
  std::vector<std::string> last_first;
  for (const char* argument : std::views::reverse(arguments))
    last_first.push_back(EscapeArgument(argument));
  try {
    app_->parse(last_first);
  } catch (const CLI::CallForHelp&) {
    return app_->help();
  } catch (const CLI::CallForVersion& version) {
    return std::string(version.what()) + "\n";
  } catch (const CLI::ParseError& error) {
    return UsageError(*app_, error.what());
  }
  if (app_->get_subcommands().empty()) return UsageError(*app_, "a command is required");
  return std::nullopt;
}

Parser::Completions Parser::CompletionsAfter(std::span<const char* const> arguments,
                                             bool wants_options) const {
  Completions completions;
  const CLI::App* command = nullptr;
  size_t positionals = 0;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string word = arguments[i];
    const std::string name = word.substr(0, word.find('='));
    const CLI::Option* own = word.starts_with('-') ? app_->get_option_no_throw(name) : nullptr;
    const CLI::Option* option = own == nullptr && command != nullptr && word.starts_with('-')
                                    ? command->get_option_no_throw(name)
                                    : own;
    if (option != nullptr) {
      const bool has_value = option->get_items_expected_max() > 0 && name == word;
      if (has_value && ++i == arguments.size()) return {};
      if (own != nullptr)
        completions.program_options.push_back(has_value ? word + '=' + arguments[i] : word);
    } else if (command != nullptr) {
      ++positionals;
    } else if (const auto named =
                   app_->get_subcommands([&](CLI::App* app) { return app->check_name(word); });
               !named.empty()) {
      command = named.front();
    }
  }
  for (const CLI::App* app : {static_cast<const CLI::App*>(app_.get()), command}) {
    for (const CLI::Option* option :
         app != nullptr ? app->get_options() : std::vector<const CLI::Option*>()) {
      if (option->get_positional() && positionals-- == 0)
        completions.positional = option->get_name();
      if (!wants_options) continue;
      for (const std::string& name : option->get_lnames()) completions.words.push_back("--" + name);
    }
  }
  if (wants_options || command != nullptr) return completions;
  for (const CLI::App* app : app_->get_subcommands([](CLI::App*) { return true; }))
    completions.words.push_back(app->get_name());
  return completions;
}

}  // namespace tensorslice::cli
