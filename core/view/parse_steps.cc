// Reads a chain of steps as Python would write it after an array's name:
//
//   chain = index | step { step }
//   step  = [ ".lazy" | ".oindex" | ".vindex" ] "[" index "]" | ".T" | "." name "(" arguments ")"
//
// parse_index.cc has the grammar of an index. An argument is a number, a word with or without
// quotes, a tuple or list of numbers or of such lists, or one of quoted names and numbers, and may
// have a keyword.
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
  std::vector<Axis> axes;  // In place of the numbers, if the argument has a quoted name.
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
  return argument.word.empty() && argument.axes.empty();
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
bool BindAny(std::span<const Argument> arguments, std::span<const std::string_view> names,
             std::span<const Argument*> bound) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t slot = arguments[i].keyword.empty()
                            ? i
                            : std::ranges::find(names, arguments[i].keyword) - names.begin();
    if (slot >= names.size() || std::exchange(bound[slot], &arguments[i]) != nullptr) return false;
  }
  return true;
}

// Does the same, and requires the first.
bool Bind(std::span<const Argument> arguments, std::initializer_list<std::string_view> names,
          std::span<const Argument*> bound) {
  return BindAny(arguments, names, bound) && bound[0] != nullptr;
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
  auto value_pairs = values->word.empty() && values->axes.empty()
                         ? AsPairs(values->shape, values->numbers)
                         : std::nullopt;
  if (!value_pairs) return BadCall("pad", "constant_values that are numbers, laid out like widths");
  step.values = *std::move(value_pairs);
  return step;
}

absl::StatusOr<DataType> TypeNamed(std::string_view word) {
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
  for (const auto& [alias, type] : kAliases) {
    if (alias == word) return type;
  }
  return ParseDataType(word);
}

absl::StatusOr<Step> CastCall(std::span<const Argument> arguments) {
  std::array<const Argument*, 3> bound{};
  if (!Bind(arguments, {"dtype"}, bound) || bound[0]->word.empty())
    return BadCall("astype", "a type, such as 'float32'");
  TS_ASSIGN_OR_RETURN(const DataType type, TypeNamed(bound[0]->word));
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

// Returns the reduction that has this name, with no arguments.
std::optional<ReduceStep> ReductionNamed(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(Statistic::kMode); ++i) {
    for (const bool skips_nan : {false, true}) {
      if (name == NameOf(static_cast<Statistic>(i), skips_nan))
        return ReduceStep{.statistic = static_cast<Statistic>(i), .skips_nan = skips_nan};
    }
  }
  return std::nullopt;
}

// Leaves `number` as it is if there is no argument. Returns false, unless that is one number.
bool TakeNumberOf(const Argument* argument, double& number) {
  if (argument == nullptr) return true;
  if (!argument->shape.empty() || argument->numbers.size() != 1) return false;
  number = std::visit([](auto given) { return static_cast<double>(given); }, argument->numbers[0]);
  return true;
}

absl::StatusOr<Step> ReduceCall(ReduceStep step, std::span<const Argument> arguments) {
  constexpr std::array<std::string_view, 4> kKeywords = {"axis", "dtype", "keepdims", "ddof"};
  std::array<const Argument*, kKeywords.size()> bound{};
  const bool is_bound = BindAny(arguments, kKeywords, bound) &&
                        (arguments.size() < 3 || !arguments[2].keyword.empty());
  const auto [axis, type, keepdims, ddof] = bound;
  const auto is_given = [](const Argument* argument) {
    return argument != nullptr && argument->word != "None";
  };
  std::vector<int64_t> positions;
  double keeps = 0;
  if (!is_bound || !TakeNumberOf(keepdims, keeps) || !TakeNumberOf(ddof, step.ddof) ||
      (is_given(axis) && !axis->numbers.empty() &&
       (axis->shape.size() > 1 || !AppendIntegers(*axis, positions)))) {
    return BadCall(NameOf(step.statistic, step.skips_nan),
                   "an axis, a dimension's name or a tuple of them, then dtype=, keepdims= and, "
                   "for std and var, ddof=");
  }
  step.keepdims = keeps != 0;
  if (is_given(axis)) {
    step.axes = axis->word.empty() ? axis->axes : std::vector<Axis>{std::string(axis->word)};
    step.axes->insert(step.axes->end(), positions.begin(), positions.end());
  }
  if (is_given(type)) {
    TS_ASSIGN_OR_RETURN(step.type, TypeNamed(type->word));
  }
  return step;
}

absl::StatusOr<Step> CoarsenCall(std::span<const Argument> arguments) {
  std::array<const Argument*, 3> bound{};
  CoarsenStep step;
  if (Bind(arguments, {"factors", "method"}, bound) && bound[0]->shape.size() < 2 &&
      AppendIntegers(*bound[0], step.factors)) {
    if (const auto method = ReductionNamed(bound[1] != nullptr ? bound[1]->word : "mean"))
      return CoarsenStep{step.factors, method->statistic, method->skips_nan};
  }
  return BadCall("coarsen", "a factor, or one for each axis, and 'mean', 'min', 'max' or 'mode'");
}

absl::StatusOr<Step> StepOfCall(std::string_view name, std::span<const Argument> arguments) {
  if (const auto reduction = ReductionNamed(name)) return ReduceCall(*reduction, arguments);
  if (name == "coarsen") return CoarsenCall(arguments);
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
    constexpr std::array<std::string_view, 7> kCalls = {"transpose", "reshape", "pad",    "astype",
                                                        "decode",    "windows", "coarsen"};
    Take(".lazy");
    if (Take(".oindex")) return Brackets(IndexMode::kOuter);
    if (Take(".vindex")) return Brackets(IndexMode::kVectorized);
    if (!Take(".")) return Brackets(IndexMode::kNumpy);
    Scanner at_name = *this;
    const std::string_view name = TakeWord();
    if (name == "T") return TransposeStep{};
    if (std::ranges::count(kCalls, name) == 0 && !ReductionNamed(name))
      return at_name.Expected(
          "T, transpose, reshape, pad, astype, decode, windows, oindex, vindex, coarsen, or a "
          "reduction such as mean");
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
    if (TakeAxes(argument.axes)) return absl::OkStatus();
    if (after = *this; after.Take("(") || after.Take("[") || after.TakeNumber())
      return TakeNumbers(argument, 0);
    if (const std::optional<std::string_view> quoted = TakeQuoted()) {
      argument.word = *quoted;
      return quoted->empty() ? Expected("a word between the quotes") : absl::OkStatus();
    }
    do {
      argument.word = TakeWord();  // A module's name in front of it says nothing.
    } while (Take("."));
    if (argument.word.empty()) return Expected("a number, a tuple or a word");
    if (const auto unit = TakeEnclosed("[", ']'))  // As in datetime64[ns].
      argument.word = {argument.word.begin(), unit->end() + 1};
    return absl::OkStatus();
  }

  // Takes a tuple or a list of integers and quoted names, if it has a name.
  bool TakeAxes(std::vector<Axis>& taken) {
    Scanner after = *this;
    const std::string_view close = after.Take("(") ? ")" : after.Take("[") ? "]" : "";
    std::vector<Axis> axes;
    bool has_name = false;
    while (!close.empty() && !after.Take(close) && axes.size() <= kMaxRank) {
      if (const auto name = after.TakeQuoted()) {
        axes.emplace_back(std::string(*name));
        has_name = true;
      } else if (const auto number = after.TakeNumber(); number && number->index() == 0) {
        axes.emplace_back(std::get<int64_t>(*number));
      } else {
        return false;
      }
      if (!after.Take(",") && !after.rest().starts_with(close)) return false;
    }
    if (!has_name) return false;
    taken = std::move(axes);
    Scanner::operator=(after);
    return true;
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
