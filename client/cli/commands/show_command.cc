// `show`, which fetches only what it prints: the corners, the figures, a sample for the histogram,
// and a point for each pixel.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <random>

#include "commands/commands.h"
#include "commands/decoding_cost.h"
#include "commands/nearest_name.h"
#include "commands/subject.h"
#include "encode/numbers.h"
#include "output/drawing.h"
#include "output/element_text.h"
#include "output/print_tensor.h"
#include "output/report.h"
#include "streams.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {
namespace {

constexpr int64_t kMaxSummarizedElements = int64_t{1} << 24U;
constexpr int64_t kMaxFetchedElements = int64_t{1} << 20U;
constexpr int64_t kBoxElements = int64_t{1} << 12U;
constexpr int64_t kMaxBoxes = 64;

// Boxes are cheap where single points are not. Each box lies within one chunk, and in its own
// stretch of the result.
WindowsStep SampleOf(const TensorSpec& result, const DecodingCost& cost) {
  const Shape& shape = result.shape();
  WindowsStep step{.shape = std::vector<int64_t>(shape.size())};
  int64_t room = kBoxElements;
  for (size_t axis = shape.size(); axis-- > 0; room /= step.shape[axis])
    step.shape[axis] = std::min({room, shape[axis], cost.positions_in_a_chunk()[axis]});
  const int64_t boxes = cost.AffordableChunks(kMaxBoxes);
  std::mt19937_64 random;  // The same command shows the same figures.
  const int64_t stretch = std::max<int64_t>(result.element_count() / boxes, 1);
  step.starts.resize(boxes * shape.size());
  for (int64_t box = 0; box < boxes; ++box) {
    int64_t position = box * stretch + static_cast<int64_t>(random() % stretch);
    for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
      const int64_t side = step.shape[axis];
      step.starts[box * shape.size() + axis] =
          std::min(position % shape[axis] / side * side, shape[axis] - side);
    }
  }
  return step;
}

// Has the server sum up the `count` elements of `type` that `steps` give.
absl::Status PrintFigures(Subject& subject, const Steps& steps, DataType type, int64_t count) {
  const bool has_order = TraitsOf(type).kind != TypeKind::kComplex;
  Steps endings = {ReduceStep{Statistic::kCount}};
  std::vector<const char*> labels;
  const auto ask = [&](const char* label, Statistic statistic, std::optional<DataType> wide) {
    endings.emplace_back(ReduceStep{.statistic = statistic, .skips_nan = true, .type = wide});
    labels.push_back(label);
  };
  if (has_order) ask("min", Statistic::kMin, {});
  if (has_order) ask("max", Statistic::kMax, {});
  if (!IsTime(type)) ask("mean", Statistic::kMean, has_order ? DataType::kFloat64 : type);
  TS_ASSIGN_OR_RETURN(const std::vector<Tensor> figures, subject.FetchEach(steps, endings));
  const int64_t present = figures.front().values<int64_t>().front();
  for (size_t i = 0; i < labels.size() && present > 0; ++i) {
    const Tensor& figure = figures[i + 1];
    const bool is_real_mean = has_order && labels[i] == std::string_view("mean") &&
                              !std::isnan(figure.values<double>().front());
    PrintField(labels[i], is_real_mean ? absl::StrFormat("%.6g", figure.values<double>().front())
                                       : StyleElements(figure.spec(), figure.bytes())(0));
  }
  if (IsTime(type) || TraitsOf(type).exponent_bits > 0)
    PrintField(IsTime(type) ? "NaT" : "NaN", std::to_string(count - present));
  return absl::OkStatus();
}

// A chain has only one summary, so if `subject` has one already, its elements are sent back.
absl::Status PrintSummary(Subject& subject, const TensorSpec& result, const DecodingCost& cost,
                          bool has_summary, const Context& context) {
  const int64_t count = result.element_count();
  const bool is_fetched = count <= kMaxFetchedElements && cost.AffordsGrid(/*step=*/1);
  const bool is_exact = is_fetched || (!has_summary && count <= kMaxSummarizedElements &&
                                       cost.AffordsGrid(/*step=*/1));
  const Steps sample = is_fetched ? Steps() : Steps{SampleOf(result, cost)};
  TS_ASSIGN_OR_RETURN(const Tensor elements, subject.Fetch(sample));
  const TensorSpec& fetched = elements.spec();
  std::cout << '\n';
  PrintField("summary", is_exact
                            ? absl::StrFormat("of all %d elements", count)
                            : absl::StrFormat("of a sample: %d of the %d elements, from %d places",
                                              fetched.element_count(), count, fetched.shape()[0]));
  Subject sent_back(Batch::OfSteps(elements.view(), {}), context);
  TS_RETURN_IF_ERROR(PrintFigures(has_summary ? sent_back : subject,
                                  is_exact || has_summary ? Steps() : sample, result.type(),
                                  is_exact ? count : fetched.element_count()));
  if (IsTime(result.type())) return absl::OkStatus();
  const bool is_complex = TraitsOf(result.type()).kind == TypeKind::kComplex;
  if (const std::string bars = DrawHistogram(elements); !bars.empty())
    PrintField("spread", bars + (is_complex ? ", by magnitude" : ""));
  return absl::OkStatus();
}

absl::Status PrintPicture(Subject& subject, const TensorSpec& result, const DecodingCost& cost,
                          const Shading& shading) {
  constexpr int64_t kMaxHeight = 48;
  const int64_t max_width = std::min(TerminalColumns(), 120);
  const Shape& shape = result.shape();
  int64_t step = std::max((shape[0] - 1) / kMaxHeight, (shape[1] - 1) / max_width) + 1;
  while (!cost.AffordsGrid(step)) step += step / 4 + 1;
  TS_ASSIGN_OR_RETURN(const Tensor pixels,
                      subject.Fetch({IndexStep{{Slice{.step = step}, Slice{.step = step}}}}));
  const Shape& drawn = pixels.spec().shape();
  const int64_t zoom =
      std::clamp<int64_t>(std::min(kMaxHeight / drawn[0], max_width / drawn[1]), 1, 4);
  std::cout << '\n' << Draw(pixels, zoom, shading);
  if (step > 1) std::cout << absl::StrFormat("one row and column in %d\n", step);
  return absl::OkStatus();
}

}  // namespace

absl::Status RunShow(SourceArgument source, Operation operation, const OutputOptions& output,
                     bool draws, const Context& context) {
  absl::StatusOr<TensorInfo> info;
  if (auto* stored = std::get_if<Stored>(&source)) {
    info =
        context.client.DescribeSource({stored->name, "", stored->join}, context.MakeCallOptions());
    if (!info.ok() && stored->join) return info.status();
    if (!info.ok()) return ExplainMiss(info.status(), stored->name, /*may_be_file=*/true, context);
    stored->version = info->version;
  }
  const bool decodes = !output.as_stored && (!info.ok() || info->decoded_type);
  TS_ASSIGN_OR_RETURN(Subject subject, Subject::Open(source, operation, decodes, context));
  if (const LocalTensor* local = subject.local()) {
    info = TensorInfo{.name = std::get<LocalFile>(source).path,
                      .spec = local->stored_spec(),
                      .dimension_names = local->labels().dimension_names,
                      .attributes = local->labels().attributes};
  }
  TS_ASSIGN_OR_RETURN(const Manifest manifest, subject.Validate());
  const TensorSpec& result = manifest.results.front();
  Report(*info, /*json=*/false);
  if (operation != Operation{Index()} || result != info->spec)
    PrintField("result", result.ToString());

  // A small summary is computed once, and looked at as a tensor of its own.
  std::optional<Tensor> computed;
  std::optional<Subject> of_computed;
  if (Summarizes(operation.steps) && result.element_count() <= kMaxFetchedElements) {
    TS_ASSIGN_OR_RETURN(computed, subject.Fetch({}));
    of_computed.emplace(Batch::OfSteps(computed->view(), {}), context);
    info = TensorInfo{.spec = result};
    operation = {};
  }
  Subject& looked_at = of_computed ? *of_computed : subject;
  TS_ASSIGN_OR_RETURN(const Tensor shown, looked_at.FetchShown(result));
  PrintTensor(result, shown, std::cout << '\n');
  if (result.element_count() > 0 && HasMagnitude(result.type())) {
    const DecodingCost cost(*info, operation, result);
    TS_RETURN_IF_ERROR(PrintSummary(looked_at, result, cost, Summarizes(operation.steps), context));
    const bool wants_colour = isatty(STDOUT_FILENO) != 0 && secure_getenv("NO_COLOR") == nullptr;
    if (result.rank() == 2 && (draws || wants_colour))
      TS_RETURN_IF_ERROR(PrintPicture(looked_at, result, cost, output.shading));
  }
  subject.ReportTraffic();
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
