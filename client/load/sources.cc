// Nothing is known of the data in a user's tensor. An answer is checked by asking the same version
// for the same elements backwards, which takes other kernels and puts each byte elsewhere.
#include <algorithm>
#include <cassert>
#include <memory>
#include <utility>

#include "absl/strings/str_join.h"
#include "rows.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "workload.h"

namespace tensorslice::load {
namespace {

// Reverses every axis of the operation's result, and returns that result's type and shape.
absl::StatusOr<TensorSpec> TurnBackwards(Operation& operation, const TensorInfo& source) {
  const auto& slice = std::get<SliceOperation>(operation.kind);
  TS_ASSIGN_OR_RETURN(Steps steps, ToSteps(slice, operation.steps, source.spec.shape()));
  const auto decode = std::ranges::find(steps, Step(DecodeStep()));
  if (decode != steps.end() && source.decoded_type) *decode = CastStep{*source.decoded_type};
  if (NamesAnAxis(steps)) {
    TS_ASSIGN_OR_RETURN(steps,
                        WithNumberedAxes(std::move(steps), source.spec, source.dimension_names));
  }
  TS_ASSIGN_OR_RETURN(TensorSpec result, ValidateSteps(steps, source.spec));
  operation.steps.emplace_back(IndexStep{std::vector<ViewTerm>(result.rank(), Slice{.step = -1})});
  return result;
}

void ReverseElements(std::span<std::byte> bytes, int width) {
  std::ranges::reverse(bytes);
  for (; !bytes.empty(); bytes = bytes.subspan(width)) std::ranges::reverse(bytes.first(width));
}

absl::StatusOr<AnswerSample> FetchBackwards(const TensorInfo& source, const Batch& request,
                                            const AnswerSample& got, const Client& client,
                                            const CallOptions& options) {
  Batch mirror = request;
  AnswerSample expected;
  for (Operation& operation : mirror.operations) {
    TS_ASSIGN_OR_RETURN(const TensorSpec result, TurnBackwards(operation, source));
    expected.results.push_back(result);
    expected.offset += result.byte_count();
  }
  std::ranges::reverse(mirror.operations);
  if (got.results != expected.results) return expected;

  expected.offset -= got.offset + std::ssize(got.bytes);
  expected.bytes.resize(got.bytes.size());
  int64_t position = 0;
  const auto keep = [&](const Chunk& chunk) {
    expected.CopyOverlap(std::exchange(position, position + std::ssize(chunk.bytes)), chunk.bytes);
    return absl::OkStatus();
  };
  TS_RETURN_IF_ERROR(client.Stream(mirror, {.on_chunk = keep}, options).status());
  ReverseElements(expected.bytes, expected.results.front().element_bytes());
  expected.offset = got.offset;
  return expected;
}

// Returns whether the text stands after a name without brackets around it.
bool IsChain(const SpelledSteps& spelled) {
  const auto& [steps, text] = spelled;
  if (text.starts_with('.')) return !steps.empty();
  const bool is_one_index = steps.size() == 1 && std::holds_alternative<IndexStep>(steps.front());
  return !is_one_index && (text.ends_with(')') || text.ends_with('T'));
}

std::string NameOf(const StoredRead& read) {
  const Overloaded describe{
      [](const SpelledSteps& index) {
        return IsChain(index) ? index.text : '[' + index.text + ']';
      },
      [](const RandomWindow& window) { return ", window " + absl::StrJoin(window.lengths, "x"); },
      [](const RandomRows& rows) {
        return absl::StrFormat(", %d rows", rows.count) +
               (rows.skew > 0 ? absl::StrFormat(", skew %g", rows.skew) : "");
      },
      [](const ReplayedRows& rows) {
        return absl::StrFormat(", %d rows of %d ids", rows.count, rows.ids->size());
      }};
  return read.source + (read.is_prefix ? "*" : "") + std::visit(describe, read.part) +
         (read.view ? ", " + read.view->text : "") +
         (read.batch > 1 ? absl::StrFormat(", %d a batch", read.batch) : "");
}

// Returns the `turn`th operation of `read`.
Operation PickOperation(const StoredRead& read, const Shape& shape, int64_t turn, Random& random) {
  const Overloaded pick{
      [](const SpelledSteps& index) { return Operation{.steps = index.steps}; },
      [&](const RandomWindow& window) {
        return Operation{PickWindow(window.lengths, shape, random)};
      },
      [&](const RandomRows& rows) { return Operation{Index{PickIds(rows, shape[0], random)}}; },
      [&](const ReplayedRows& rows) { return Operation{Index{PickIds(rows, turn)}}; }};
  Operation operation = std::visit(pick, read.part);
  if (read.view)
    operation.steps.insert(operation.steps.end(), read.view->steps.begin(), read.view->steps.end());
  return operation;
}

absl::Status CheckFit(const StoredRead& read, const TensorInfo& tensor) {
  const Shape& shape = tensor.spec.shape();
  if (const auto* window = std::get_if<RandomWindow>(&read.part)) {
    bool fits = window->lengths.size() <= shape.size();
    for (size_t axis = 0; fits && axis < window->lengths.size(); ++axis)
      fits = window->lengths[axis] >= 1 && window->lengths[axis] <= shape[axis];
    if (!fits) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the window %s does not fit %s of shape %s: each length must be from 1 "
                          "to that of its axis",
                          FormatShape(window->lengths), Quote(tensor.name), FormatShape(shape)));
    }
  }
  const auto* replayed = std::get_if<ReplayedRows>(&read.part);
  if ((replayed != nullptr || std::holds_alternative<RandomRows>(read.part)) &&
      (shape.empty() || shape[0] == 0))
    return absl::InvalidArgumentError(Quote(tensor.name) + " has no rows");
  if (replayed != nullptr) {
    TS_RETURN_IF_ERROR(WithContext(Validate(Index{*replayed->ids}, tensor.spec).status(),
                                   "the ids do not fit " + Quote(tensor.name)));
  }
  Random random(0);
  Operation operation = PickOperation(read, shape, 0, random);
  return WithContext(TurnBackwards(operation, tensor).status(), Quote(NameOf(read)));
}

}  // namespace

void AnswerSample::CopyOverlap(int64_t position, std::span<const std::byte> chunk) {
  const int64_t begin = std::max(position, offset);
  const int64_t end = std::min(position + std::ssize(chunk), offset + std::ssize(bytes));
  if (begin >= end) return;
  CopyBytes(chunk.subspan(begin - position, end - begin), &bytes[begin - offset]);
}

Index PickWindow(std::span<const int64_t> window, const Shape& shape, Random& random) {
  Index index;
  index.reserve(window.size());
  assert(window.size() <= shape.size());
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const int64_t start = random.Below(shape[axis] - window[axis] + 1);
    index.emplace_back(Slice{start, start + window[axis]});
  }
  return index;
}

absl::StatusOr<SpelledSteps> SpelledSteps::Parse(const std::string& text) {
  TS_ASSIGN_OR_RETURN(Steps steps, ParseSteps(text));
  return SpelledSteps{std::move(steps), text};
}

absl::StatusOr<Workload> MakeWorkload(const StoredRead& read, std::vector<Copies> tensors) {
  for (const Copies& copies : tensors) {
    for (const TensorInfo& copy : copies) {
      if (copy.spec == copies.front().spec) continue;
      return absl::FailedPreconditionError(
          absl::StrFormat("%s is %s on one server and %s on another", Quote(copy.name),
                          copies.front().spec.ToString(), copy.spec.ToString()));
    }
  }
  if (tensors.empty())
    return absl::NotFoundError("no tensor's name starts with " + Quote(read.source));
  absl::Status first = CheckFit(read, tensors.front().front());
  std::erase_if(tensors,
                [&](const Copies& copies) { return !CheckFit(read, copies.front()).ok(); });
  if (tensors.empty()) return first;

  const auto all = std::make_shared<const std::vector<Copies>>(std::move(tensors));
  const auto make = [all, read](int64_t turn, size_t server, Random random) {
    const TensorInfo& tensor = (*all)[read.is_prefix ? random.Below(std::ssize(*all)) : 0][server];
    Batch batch{{tensor.stored()}};
    for (int64_t i = 0; i < read.batch; ++i)
      batch.operations.push_back(
          PickOperation(read, tensor.spec.shape(), turn * read.batch + i, random));
    return batch;
  };
  const auto expect = [all](const Batch& request, const AnswerSample& got, const Client& client,
                            const CallOptions& options) {
    const auto name_of = [](const Copies& copies) -> const std::string& {
      return copies.front().name;
    };
    const Copies& copies = *std::ranges::lower_bound(
        *all, std::get<Stored>(request.sources.front()).name, {}, name_of);
    return FetchBackwards(copies.front(), request, got, client, options);
  };
  const std::string count =
      absl::StrFormat(" (%d tensor%s)", all->size(), all->size() == 1 ? "" : "s");
  return Workload{NameOf(read) + (read.is_prefix ? count : ""), make, expect};
}

}  // namespace tensorslice::load
