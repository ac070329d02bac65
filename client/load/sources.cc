// Nothing is known of the data in a user's tensor. An answer is checked by asking the same version
// for the same elements backwards, which takes other kernels and puts each byte elsewhere.
#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/strings/str_join.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "workload.h"

namespace tensorslice::load {
namespace {

Slice Backwards(const Selection& selection, int source_axis) {
  const SelectedAxis& axis =
      *std::ranges::find(selection.axes, source_axis, &SelectedAxis::source_axis);
  if (axis.count == 0) return {0, 0};
  const int64_t first = selection.origin[source_axis];
  Slice slice{.start = first + (axis.count - 1) * axis.step, .step = -axis.step};
  if (first >= axis.step) slice.stop = first - axis.step;  // A negative one would wrap around.
  return slice;
}

// Returns `index` with every axis of its result reversed. Each term keeps its kind and its
// neighbours, because those decide where a list's axis goes.
Index Backwards(const Index& index, const Selection& selection) {
  const auto takes_axis = [](const IndexTerm& term) {
    return !std::holds_alternative<Ellipsis>(term) && !std::holds_alternative<NewAxis>(term);
  };
  const int64_t rank = std::ssize(selection.origin);
  const int64_t unnamed_axes = rank - std::ranges::count_if(index, takes_axis);
  Index backwards;
  int axis = 0;
  const auto reverse_axes_to = [&](int64_t end) {
    for (; axis < end; ++axis) backwards.emplace_back(Backwards(selection, axis));
  };
  for (IndexTerm term : index) {
    if (std::holds_alternative<Ellipsis>(term)) reverse_axes_to(axis + unnamed_axes);
    if (std::holds_alternative<Slice>(term)) term = Backwards(selection, axis);
    if (auto* list = std::get_if<IndexList>(&term)) std::ranges::reverse(*list);
    if (takes_axis(term)) ++axis;
    backwards.push_back(std::move(term));
  }
  reverse_axes_to(rank);
  return backwards;
}

// Reverses every axis of the operation's result, which it describes. A plain index stays one, so
// that any server can answer.
absl::StatusOr<TensorSpec> TurnBackwards(Operation& operation, const TensorSpec& source) {
  auto& slice = std::get<SliceOperation>(operation.kind);
  if (operation.steps.empty()) {
    TS_ASSIGN_OR_RETURN(const Selection selection, Resolve(slice, source.shape()));
    slice = Backwards(std::get<Index>(slice), selection);
    return TensorSpec::Make(source.type(), selection.ResultShape());
  }
  TS_ASSIGN_OR_RETURN(const Steps steps, ToSteps(slice, operation.steps, source.shape()));
  TS_ASSIGN_OR_RETURN(TensorSpec result, ValidateSteps(steps, source));
  operation.steps.emplace_back(IndexStep{std::vector<ViewTerm>(result.rank(), Slice{.step = -1})});
  return result;
}

void ReverseElements(std::span<std::byte> bytes, int width) {
  std::ranges::reverse(bytes);
  for (; !bytes.empty(); bytes = bytes.subspan(width)) std::ranges::reverse(bytes.first(width));
}

absl::StatusOr<AnswerSample> FetchBackwards(const TensorSpec& source, const Batch& request,
                                            const AnswerSample& got, const Client& client,
                                            const CallOptions& options) {
  Batch mirror = request;
  TS_ASSIGN_OR_RETURN(const TensorSpec result, TurnBackwards(mirror.operations.front(), source));
  AnswerSample expected{.results = {result}};
  if (got.results != expected.results) return expected;

  expected.offset = result.byte_count() - got.offset - std::ssize(got.bytes);
  expected.bytes.resize(got.bytes.size());
  const auto keep = [&expected](const Chunk& chunk) {
    expected.CopyOverlap(chunk.byte_offset, chunk.bytes);
    return absl::OkStatus();
  };
  TS_RETURN_IF_ERROR(client.Stream(mirror, {.on_chunk = keep}, options).status());
  ReverseElements(expected.bytes, ByteWidth(result.type()));
  expected.offset = got.offset;
  return expected;
}

absl::StatusOr<Workload> MakeReadWorkload(std::string name, const std::vector<TensorInfo>& copies,
                                          std::function<Operation(Random&)> pick) {
  const TensorSpec& spec = copies.front().spec;
  for (const TensorInfo& copy : copies) {
    if (copy.spec == spec) continue;
    return absl::FailedPreconditionError(absl::StrFormat("%s is %s on one server and %s on another",
                                                         Quote(copy.name), spec.ToString(),
                                                         copy.spec.ToString()));
  }
  return Workload{std::move(name),
                  [copies, pick = std::move(pick)](size_t server, Random random) {
                    return Batch{{Stored{copies[server].name, copies[server].version}},
                                 {pick(random)}};
                  },
                  std::bind_front(FetchBackwards, spec)};
}

}  // namespace

void AnswerSample::CopyOverlap(int64_t position, std::span<const std::byte> chunk) {
  const int64_t begin = std::max(position, offset);
  const int64_t end = std::min(position + std::ssize(chunk), offset + std::ssize(bytes));
  if (begin >= end) return;
  std::ranges::copy(chunk.subspan(begin - position, end - begin), &bytes[begin - offset]);
}

Index RandomWindow(std::span<const int64_t> window, const Shape& shape, Random& random) {
  Index index;
  index.reserve(window.size());
  assert(window.size() <= shape.size());
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const int64_t start = random.Below(shape[axis] - window[axis] + 1);
    index.emplace_back(Slice{start, start + window[axis]});
  }
  return index;
}

absl::StatusOr<Workload> MakeWorkload(const IndexRead& read,
                                      const std::vector<TensorInfo>& copies) {
  const bool is_chain =
      !read.index.steps.empty() &&
      (read.text.starts_with('.') || read.text.ends_with(')') || read.text.ends_with('T'));
  return MakeReadWorkload(
      is_chain ? read.source + read.text : absl::StrFormat("%s[%s]", read.source, read.text),
      copies, [index = read.index](Random&) { return index; });
}

absl::StatusOr<Workload> MakeWorkload(const WindowRead& read,
                                      const std::vector<TensorInfo>& copies) {
  const Shape& shape = copies.front().spec.shape();
  bool fits = read.window.size() <= shape.size();
  for (size_t axis = 0; fits && axis < read.window.size(); ++axis) {
    fits = read.window[axis] >= 1 && read.window[axis] <= shape[axis];
  }
  if (!fits) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the window %s does not fit %s of shape %s: each length must be from 1 to that of its axis",
        FormatShape(read.window), Quote(read.source), FormatShape(shape)));
  }
  return MakeReadWorkload(
      absl::StrFormat("%s, window %s", read.source, absl::StrJoin(read.window, "x")), copies,
      [window = read.window, shape](Random& random) {
        return Operation{RandomWindow(window, shape, random)};
      });
}

}  // namespace tensorslice::load
