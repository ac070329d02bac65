// `show`, which fetches only what it prints: the corners, a sample, and a point for each pixel.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <random>

#include "commands/commands.h"
#include "commands/decoding_cost.h"
#include "commands/nearest_name.h"
#include "commands/subject.h"
#include "output/numbers.h"
#include "output/print_tensor.h"
#include "output/report.h"
#include "output/summary.h"
#include "streams.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {
namespace {

constexpr int64_t kMaxExactElements = int64_t{1} << 20U;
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

absl::Status PrintSummary(Subject& subject, const TensorSpec& result, const DecodingCost& cost) {
  const bool is_exact = result.element_count() <= kMaxExactElements && cost.AffordsGrid(/*step=*/1);
  TS_ASSIGN_OR_RETURN(const Tensor elements,
                      subject.Fetch(is_exact ? Steps() : Steps{SampleOf(result, cost)}));
  const std::string scope =
      is_exact ? absl::StrFormat("of all %d elements", result.element_count())
               : absl::StrFormat("of a sample: %d of the %d elements, from %d places",
                                 elements.spec().element_count(), result.element_count(),
                                 elements.spec().shape()[0]);
  std::cout << '\n';
  PrintField("summary",
             scope + (TraitsOf(result.type()).kind == TypeKind::kComplex ? ", by magnitude" : ""));
  for (const auto& [label, text] : Summarise(elements)) PrintField(label, text);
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

absl::Status RunShow(SourceArgument source, const Operation& operation, const Shading& shading,
                     bool draws, const Context& context) {
  absl::StatusOr<TensorInfo> info;
  if (auto* stored = std::get_if<Stored>(&source)) {
    info =
        context.client.DescribeSource({stored->name, "", stored->join}, context.MakeCallOptions());
    if (!info.ok() && stored->join) return info.status();
    if (!info.ok()) return ExplainMiss(info.status(), stored->name, /*may_be_file=*/true, context);
    stored->version = info->version;
  }
  TS_ASSIGN_OR_RETURN(Subject subject, Subject::Open(source, operation, context));
  if (const LocalTensor* local = subject.local()) {
    info = TensorInfo{.name = std::get<LocalFile>(source).path,
                      .spec = local->spec(),
                      .dimension_names = local->labels().dimension_names,
                      .attributes = local->labels().attributes};
  }
  TS_ASSIGN_OR_RETURN(const Manifest manifest, subject.Validate());
  const TensorSpec& result = manifest.results.front();
  Report(*info, /*json=*/false);
  if (operation != Operation{Index()}) PrintField("result", result.ToString());
  TS_ASSIGN_OR_RETURN(const Tensor shown, subject.FetchShown(result));
  PrintTensor(result, shown, std::cout << '\n');
  if (result.element_count() > 0 && HasMagnitude(result.type())) {
    const DecodingCost cost(*info, operation, result);
    TS_RETURN_IF_ERROR(PrintSummary(subject, result, cost));
    const bool wants_colour = isatty(STDOUT_FILENO) != 0 && secure_getenv("NO_COLOR") == nullptr;
    if (result.rank() == 2 && (draws || wants_colour))
      TS_RETURN_IF_ERROR(PrintPicture(subject, result, cost, shading));
  }
  subject.ReportTraffic();
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
