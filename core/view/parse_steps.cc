// Reads a chain of steps as Python would write it after an array's name:
//
//   chain = index | step { step }
//   step  = [ ".lazy" | ".oindex" | ".vindex" ] "[" index "]" | ".T" | "." name "(" arguments ")"
//
// parse_index.cc has the grammar of an index. An argument is a number, a word with or without
// quotes, or a tuple or list of numbers or of such lists, and may have a keyword.
#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "absl/strings/ascii.h"
#include "scanner.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {
namespace {

// An argument: a word, or numbers in an array of rank 0, 1 or 2.
struct Argument {
  std::string_view keyword;
  std::string_view word;
  Shape shape;
  std::vector<Scalar> numbers;
};

absl::Status BadCall(std::string_view name, std::string_view wants) {
  return Error(ErrorReason::kIndexSyntax, "%s takes %s", name, wants);
}

// Returns false, unless the argument is all integers.
bool AppendIntegers(const Argument& argument, std::vector<int64_t>& integers) {
  for (const Scalar& number : argument.numbers) {
    if (!std::holds_alternative<int64_t>(number)) return false;
    integers.push_back(std::get<int64_t>(number));
  }
  return argument.word.empty();
}

// Spreads `values`, which have `shape`, over pairs, as numpy.pad does.
template <typename T>
std::optional<std::vector<std::pair<T, T>>> AsPairs(const Shape& shape,
                                                    const std::vector<T>& values) {
  const size_t width = shape.empty() ? 1 : shape.back();
  if (width < 1 || width > 2) return std::nullopt;
  std::vector<std::pair<T, T>> pairs;
  for (size_t i = 0; i < values.size(); i += width)
    pairs.emplace_back(values[i], values[i + width - 1]);
  return pairs;
}

// Gives each of `names` its argument, or null. Returns false if one is left over.
bool Bind(std::span<const Argument> arguments, std::initializer_list<std::string_view> names,
          std::array<const Argument*, 3>& bound) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t slot = arguments[i].keyword.empty()
                            ? i
                            : std::ranges::find(names, arguments[i].keyword) - names.begin();
    if (slot >= names.size() || std::exchange(bound[slot], &arguments[i]) != nullptr) return false;
  }
  return bound[0] != nullptr;
}

absl::StatusOr<Step> PadCall(std::span<const Argument> arguments) {
  constexpr std::array<std::string_view, 4> kModes = {"constant", "edge", "reflect", "wrap"};
  std::array<const Argument*, 3> bound{};
  std::vector<int64_t> integers;
  const bool is_bound = Bind(arguments, {"pad_width", "mode", "constant_values"}, bound);
  const auto [widths, mode, values] = bound;
  auto width_pairs = is_bound && AppendIntegers(*widths, integers)
                         ? AsPairs(widths->shape, integers)
                         : std::nullopt;
  if (!width_pairs)
    return BadCall("pad",
                   "N, (BEFORE, AFTER) or a pair for each axis, then mode= and constant_values=");
  PadStep step{*std::move(width_pairs)};
  if (mode != nullptr) {
    const auto* found = std::ranges::find(kModes, mode->word);
    if (found == kModes.end())
      return BadCall("pad", "the mode 'constant', 'edge', 'reflect' or 'wrap'");
    step.mode = static_cast<PadMode>(found - kModes.begin());
  }
  if (values == nullptr) return step;
  auto value_pairs = values->word.empty() ? AsPairs(values->shape, values->numbers) : std::nullopt;
  if (!value_pairs) return BadCall("pad", "constant_values that are numbers, laid out like widths");
  step.values = *std::move(value_pairs);
  return step;
}

absl::StatusOr<Step> CastCall(std::span<const Argument> arguments) {
  constexpr auto kAliases =
      std::to_array<std::pair<std::string_view, DataType>>({{"float", DataType::kFloat64},
                                                            {"double", DataType::kFloat64},
                                                            {"single", DataType::kFloat32},
                                                            {"half", DataType::kFloat16},
                                                            {"int", DataType::kInt64},
                                                            {"complex", DataType::kComplex128},
                                                            {"bool_", DataType::kBool},
                                                            {"f2", DataType::kFloat16},
                                                            {"f4", DataType::kFloat32},
                                                            {"f8", DataType::kFloat64}});
  std::array<const Argument*, 3> bound{};
  if (!Bind(arguments, {"dtype"}, bound) || bound[0]->word.empty())
    return BadCall("astype", "a type, such as 'float32'");
  for (const auto& [alias, type] : kAliases) {
    if (alias == bound[0]->word) return CastStep{type};
  }
  TS_ASSIGN_OR_RETURN(const DataType type, ParseDataType(bound[0]->word));
  return CastStep{type};
}

absl::StatusOr<Step> WindowsCall(std::span<const Argument> arguments) {
  std::array<const Argument*, 3> bound{};
  WindowsStep step;
  if (Bind(arguments, {"starts", "shape"}, bound) && bound[1] != nullptr &&
      AppendIntegers(*bound[0], step.starts) && AppendIntegers(*bound[1], step.shape) &&
      bound[1]->shape.size() < 2 &&
      (step.starts.empty() ||
       (bound[0]->shape.size() == 2 ? bound[0]->shape[1] : 1) == std::ssize(step.shape))) {
    return step;
  }
  return BadCall("windows",
                 "a list of starts and a shape, with a number for each of the same axes");
}

absl::StatusOr<Step> StepOfCall(std::string_view name, std::span<const Argument> arguments) {
  if (name == "pad") return PadCall(arguments);
  if (name == "astype") return CastCall(arguments);
  if (name == "windows") return WindowsCall(arguments);
  if (name == "decode") {
    if (arguments.empty()) return DecodeStep{};
    return BadCall(name, "no arguments");
  }
  std::vector<int64_t> integers;
  for (const Argument& argument : arguments) {
    const bool is_named_right =
        argument.keyword.empty() || argument.keyword == (name == "reshape" ? "shape" : "axes");
    if (!is_named_right || argument.shape.size() > (arguments.size() == 1 ? 1 : 0) ||
        !AppendIntegers(argument, integers))
      return BadCall(name, "integers, or one tuple of them");
  }
  if (name == "transpose") return TransposeStep{std::move(integers)};
  return ReshapeStep{std::move(integers)};
}

class ChainParser : private Scanner {
 public:
  explicit ChainParser(std::string_view text) : Scanner(text, text) {}

  // Any other text is one index, whose brackets are optional.
  bool IsChain() const {
    Scanner after = *this;
    const bool has_index = after.TakeEnclosed("[", ']').has_value();
    return (has_index && after.Take("[")) || (after.Take(".") && !after.Take("."));
  }

  absl::StatusOr<Steps> Chain() {
    Steps steps;
    while (!AtEnd()) {
      if (steps.size() == kMaxSteps)
        return Error(ErrorReason::kLimitExceeded, "a view may have at most %d steps", kMaxSteps);
      TS_ASSIGN_OR_RETURN(steps.emplace_back(), NextStep());
    }
    return steps;
  }

 private:
  absl::StatusOr<Step> NextStep() {
    constexpr std::array<std::string_view, 6> kCalls = {"transpose", "reshape", "pad",
                                                        "astype",    "decode",  "windows"};
    Take(".lazy");
    if (Take(".oindex")) return Brackets(IndexMode::kOuter);
    if (Take(".vindex")) return Brackets(IndexMode::kVectorized);
    if (!Take(".")) return Brackets(IndexMode::kNumpy);
    Scanner at_name = *this;
    const std::string_view name = TakeWord();
    if (name == "T") return TransposeStep{};
    if (std::ranges::count(kCalls, name) == 0)
      return at_name.Expected(
          "T, transpose, reshape, pad, astype, decode, windows, oindex or vindex");
    if (!Take("(")) return Expected("(");
    std::vector<Argument> arguments;
    while (!Take(")")) {
      if (arguments.size() > kMaxRank) return Expected(")");
      TS_RETURN_IF_ERROR(TakeArgument(arguments.emplace_back()));
      if (!Take(",") && !rest().starts_with(')')) return Expected("a comma or )");
    }
    return StepOfCall(name, arguments);
  }

  absl::StatusOr<Step> Brackets(IndexMode mode) {
    const std::string_view before = rest();
    if (!TakeEnclosed("[", ']')) return Expected("an index in brackets, or a dot and a step");
    TS_ASSIGN_OR_RETURN(
        IndexStep step,
        ParseTerms(Scanner(text(), before.substr(0, before.size() - rest().size()))));
    step.mode = mode;
    return step;
  }

  absl::Status TakeArgument(Argument& argument) {
    Scanner after = *this;
    if (const std::string_view keyword = after.TakeWord(); after.Take("=")) {
      argument.keyword = keyword;
      Scanner::operator=(after);
    }
    if (after = *this; after.Take("(") || after.Take("[") || after.TakeNumber())
      return TakeNumbers(argument, 0);
    const std::string_view quote = Take("'") ? "'" : Take("\"") ? "\"" : "";
    do {
      argument.word = TakeWord();  // A module's name in front of it says nothing.
    } while (Take("."));
    if (argument.word.empty()) return Expected("a number, a tuple or a word");
    if (const auto unit = TakeEnclosed("[", ']'))  // As in datetime64[ns].
      argument.word = {argument.word.begin(), unit->end() + 1};
    return quote.empty() || Take(quote) ? absl::OkStatus() : Expected(quote);
  }

  absl::Status TakeNumbers(Argument& argument, size_t depth) {
    Shape& shape = argument.shape;
    const bool may_nest = depth < shape.size() || (depth < 2 && argument.numbers.empty());
    const std::string_view close = !may_nest ? "" : Take("(") ? ")" : Take("[") ? "]" : "";
    if (close.empty()) {
      const std::optional<Scalar> number = depth == shape.size() ? TakeNumber() : std::nullopt;
      if (!number) return Expected(depth == shape.size() ? "a number" : "a tuple");
      if (std::ssize(argument.numbers) == kMaxListEntries) return Expected("fewer numbers");
      argument.numbers.push_back(*number);
      return absl::OkStatus();
    }
    if (depth == shape.size()) shape.push_back(-1);
    int64_t count = 0;
    for (; !Take(close); ++count) {
      TS_RETURN_IF_ERROR(TakeNumbers(argument, depth + 1));
      if (!Take(",") && !rest().starts_with(close))
        return Expected(absl::StrFormat("a comma or %s", close));
    }
    if (shape[depth] >= 0 && shape[depth] != count) return Expected("tuples of one length");
    shape[depth] = count;
    return absl::OkStatus();
  }
};

}  // namespace

absl::StatusOr<Steps> ParseSteps(std::string_view text) {
  text = WithoutByteOrderMark(text);
  if (ChainParser parser(text); parser.IsChain()) return parser.Chain();
  Steps steps;
  TS_ASSIGN_OR_RETURN(steps.emplace_back(), ParseTerms(Scanner(text, text)));
  return steps;
}

}  // namespace tensorslice
