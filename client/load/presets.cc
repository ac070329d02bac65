// Each element of a preset's data follows from a seed and its position. The right answer is worked
// out from that here, with none of the server's indexing code.
#include <algorithm>
#include <array>
#include <cassert>
#include <memory>
#include <utility>

#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "workload.h"

namespace tensorslice::load {
namespace {

// The presets' names, in the order of the enum.
constexpr std::array<std::string_view, 6> kNames = {"patches", "shards", "embeddings",
                                                    "windows", "inline", "ranges"};

// Picks the indexes of one request. Each has a term for every axis: a list, or a slice with both
// bounds in range and a step of 1. Their results together stay within kMaxCheckedBytes.
using PickIndexes = std::vector<Index> (*)(const Shape& shape, Random& random);

std::vector<Index> PickShard(const Shape& shape, Random& random) {
  constexpr int64_t kRanks = 8;
  const int64_t axis = random.Below(2);
  const int64_t length = shape[axis] / kRanks;
  const int64_t start = random.Below(kRanks) * length;
  Index index = {Slice{0, shape[0]}, Slice{0, shape[1]}};
  index[axis] = Slice{start, start + length};
  return {std::move(index)};
}

std::vector<Index> PickRows(const Shape& shape, Random& random) {
  IndexList rows(256);
  for (int64_t& row : rows) row = random.Below(shape[0]);
  return {Index{std::move(rows), Slice{0, shape[1]}}};
}

template <size_t kCount, int64_t... kLengths>
std::vector<Index> PickWindows(const Shape& shape, Random& random) {
  std::vector<Index> windows(kCount);
  for (Index& window : windows) window = PickWindow(Shape{kLengths...}, shape, random);
  return windows;
}

// Writes an element of up to eight bytes, and returns where the next one goes.
std::byte* Store(uint64_t bits, int width, std::byte* out) {
  assert(width >= 1 && width <= 8);
  for (int i = 0; i < width; ++i, bits >>= 8U) *out++ = static_cast<std::byte>(bits);
  return out;
}

IndexList PositionsOf(const IndexTerm& term) {
  if (const auto* list = std::get_if<IndexList>(&term)) return *list;
  const auto& slice = std::get<Slice>(term);
  IndexList positions;
  for (int64_t i = *slice.start; i < *slice.stop; ++i) positions.push_back(i);
  return positions;
}

// Appends to `expected` the result of `index` on the data that `seed` generates.
absl::Status AppendExpected(const Index& index, const TensorSpec& source, uint64_t seed,
                            AnswerSample& expected) {
  assert(std::ssize(index) == source.rank());
  Shape shape;
  IndexList rows = {0};  // Where each row begins, in elements of the source.
  const int last = source.rank() - 1;
  for (int axis = 0; axis < last; ++axis) {
    const IndexList positions = PositionsOf(index[axis]);
    shape.push_back(std::ssize(positions));
    IndexList deeper;
    for (const int64_t outer : rows) {
      for (const int64_t inner : positions) {
        deeper.push_back((outer + inner) * source.shape()[axis + 1]);
      }
    }
    rows = std::move(deeper);
  }
  const IndexList columns = PositionsOf(index[last]);
  shape.push_back(std::ssize(columns));
  TS_ASSIGN_OR_RETURN(const TensorSpec result, TensorSpec::Make(source.type(), shape));
  expected.results.push_back(result);
  expected.bytes.resize(expected.bytes.size() + result.byte_count());
  std::byte* out = std::span(expected.bytes).last(result.byte_count()).data();
  const int width = ByteWidth(source.type());
  for (const int64_t row : rows) {
    for (const int64_t column : columns) out = Store(RandomAt(seed, row + column), width, out);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Generate(const TensorSpec& spec, uint64_t seed) {
  TS_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(spec));
  std::byte* out = tensor.bytes().data();
  const int width = ByteWidth(spec.type());
  for (int64_t i = 0; i < spec.element_count(); ++i) out = Store(RandomAt(seed, i), width, out);
  return tensor;
}

absl::StatusOr<Workload> MakeSliceWorkload(Preset preset, DataType type, const Shape& shape,
                                           PickIndexes pick, uint64_t seed, Upload upload) {
  const std::string name(kNames[static_cast<size_t>(preset)]);
  TS_ASSIGN_OR_RETURN(const TensorSpec spec, TensorSpec::Make(type, shape));
  TS_ASSIGN_OR_RETURN(Tensor data, Generate(spec, seed));
  Stored stored;
  std::shared_ptr<const Tensor> carried;
  if (preset == Preset::kInline) {
    carried = std::make_shared<const Tensor>(std::move(data));
  } else {
    TS_ASSIGN_OR_RETURN(stored.name, upload(name, data.view()));
  }
  const auto make = [stored, carried, spec, pick](int64_t /*turn*/, size_t /*server*/,
                                                  Random random) {
    Batch batch{.sources = {carried ? BatchSource(carried->view()) : BatchSource(stored)}};
    for (Index& index : pick(spec.shape(), random)) {
      batch.operations.emplace_back().kind = SliceOperation(std::move(index));
    }
    return batch;
  };
  const auto expect = [spec, seed](const Batch& request, const AnswerSample&, const Client&,
                                   const CallOptions&) -> absl::StatusOr<AnswerSample> {
    AnswerSample expected;
    for (const Operation& operation : request.operations) {
      const auto& index = std::get<Index>(std::get<SliceOperation>(operation.kind));
      TS_RETURN_IF_ERROR(AppendExpected(index, spec, seed, expected));
    }
    return expected;
  };
  return Workload{name, make, expect};
}

Workload MakeRangeWorkload() {
  static constexpr int64_t kCount = 1024;
  const auto make = [](int64_t /*turn*/, size_t /*server*/, Random random) {
    const int64_t start = random.Below(1'000'000'000);
    const int64_t delta = 1 + random.Below(1000);
    return Batch::Of(Range{start, start + kCount * delta, delta});
  };
  const auto expect = [](const Batch& request, const AnswerSample&, const Client&,
                         const CallOptions&) -> absl::StatusOr<AnswerSample> {
    const auto& range = std::get<Range>(request.operations.front().kind);
    TS_ASSIGN_OR_RETURN(const TensorSpec result, TensorSpec::Make(DataType::kInt64, {kCount}));
    AnswerSample expected{.results = {result},
                          .bytes = std::vector<std::byte>(result.byte_count())};
    std::byte* out = expected.bytes.data();
    for (int64_t i = 0; i < kCount; ++i) {
      const int64_t value = std::get<int64_t>(range.start) + i * std::get<int64_t>(range.delta);
      out = Store(value, sizeof(value), out);
    }
    return expected;
  };
  return {std::string(kNames[static_cast<size_t>(Preset::kRanges)]), make, expect};
}

}  // namespace

absl::StatusOr<Preset> ParsePreset(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return static_cast<Preset>(found - kNames.begin());
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is not one of patches, shards, embeddings, windows, inline and ranges", Quote(name)));
}

absl::StatusOr<Workload> MakeWorkload(Preset preset, uint64_t seed, Upload upload) {
  using enum DataType;
  switch (preset) {
    case Preset::kPatches:
      return MakeSliceWorkload(preset, kUint16, {256, 256, 256}, PickWindows<1, 64, 64, 64>, seed,
                               upload);
    case Preset::kShards:
      return MakeSliceWorkload(preset, kBfloat16, {4096, 4096}, PickShard, seed, upload);
    case Preset::kEmbeddings:
      return MakeSliceWorkload(preset, kFloat32, {32768, 128}, PickRows, seed, upload);
    case Preset::kWindows:
      return MakeSliceWorkload(preset, kUint16, {int64_t{8} << 20U}, PickWindows<1000, 1024>, seed,
                               upload);
    case Preset::kInline:
      return MakeSliceWorkload(preset, kFloat32, {32, 32}, PickWindows<1, 16, 16>, seed, upload);
    case Preset::kRanges:
      break;
  }
  return MakeRangeWorkload();
}

}  // namespace tensorslice::load
