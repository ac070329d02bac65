// A Stream request, from its bytes to a window of its results. Messages must add up to the whole,
// and slices must be those of the slow model.
#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "core/plan/slice_model.h"
#include "fuzz.h"
#include "server/job.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/convert.h"
#include "wire/message.h"
#include "wire/payload.h"

namespace tensorslice::fuzz {
namespace {

using server::Job;
using test::Bytes;

constexpr int64_t kMaxSourceBytes = 16 << 10;
constexpr int64_t kMaxWindowBytes = 16 << 10;

// Exactly the tensor's bytes, so that a kernel that reads past them is caught.
struct Input {
  Layout layout;
  Bytes bytes;
};

// A small source that is a spec stands for a stored one, in the layout that `choice` picks. No
// value for a large one, which can only be validated.
std::optional<Input> InputFor(const BatchSource& source, uint64_t choice) {
  if (const auto* view = std::get_if<TensorView>(&source)) {
    return Input{view->layout(), {view->bytes().begin(), view->bytes().end()}};
  }
  const auto& spec = std::get<TensorSpec>(source);
  if (spec.byte_count() > kMaxSourceBytes) return std::nullopt;
  static const Bytes noise = test::Random(1).Noise(kMaxSourceBytes);
  return Input{{spec, (choice & 1U) != 0 ? AxisOrder::kColumnMajor : AxisOrder::kRowMajor,
                (choice & 2U) != 0 ? std::endian::big : std::endian::little},
               {noise.begin(), noise.begin() + spec.byte_count()}};
}

Bytes WriteRange(const Job& job, int64_t begin, int64_t end, std::byte filler) {
  Bytes out(end - begin, filler);
  const auto ticket = std::make_shared<Admission>(AdmissionLimits{1 << 30})->Issue();
  const Workers alone;
  Require(job.Write(begin, out, {CpuBackend(), *ticket, alone, alone}).ok(),
          "a job that was planned runs");
  return out;
}

// The fillers differ, so that a byte which is never written shows.
void CheckMessages(const Job& job, int64_t offset, test::Random& random) {
  const int64_t begin = job.ElementStart(offset);
  const int64_t end = job.MessageEnd(begin, kMaxWindowBytes);
  Bytes joined;
  for (int64_t at = begin; at < end;) {
    const int64_t max_bytes = random.Between(16, 16 + (end - begin) / 3);
    const int64_t next = std::min(job.MessageEnd(at, max_bytes), end);
    Require(next > at && next - at <= max_bytes, "a message makes bounded progress");
    const Bytes message = WriteRange(job, at, next, std::byte{0x00});
    joined.insert(joined.end(), message.begin(), message.end());
    at = next;
  }
  Require(joined == WriteRange(job, begin, end, std::byte{0xFF}), "messages add up to the whole");
}

// The model takes time in proportion to the lengths of the axes, even if another one is empty.
bool SuitsTheModel(const TensorSpec& spec) {
  int64_t bytes = ByteWidth(spec.type());
  for (const int64_t length : spec.shape()) bytes *= std::max<int64_t>(length, 1);
  return bytes <= kMaxWindowBytes;
}

// The model knows one index, with at most one list.
std::optional<Index> IndexForTheModel(Steps chain) {
  if (chain.empty()) return Index();
  auto* index = std::get_if<IndexStep>(&chain.front());
  if (chain.size() > 1 || index == nullptr || index->mode != IndexMode::kNumpy) return std::nullopt;
  int lists = 0;
  for (const ViewTerm& term : index->terms) {
    const auto* array = std::get_if<IndexArray>(&term);
    if (std::holds_alternative<IndexMask>(term) ||
        (array != nullptr && (array->shape.size() != 1 || ++lists > 1)))
      return std::nullopt;
  }
  return std::move(*index).ToIndex();
}

void CheckSlices(const Job& job, const Batch& batch, std::span<const Input> inputs) {
  int64_t end = 0;
  for (size_t i = 0; i < batch.operations.size(); ++i) {
    const TensorSpec& result = job.manifest().results[i];
    const int64_t begin = std::exchange(end, end + result.byte_count());
    const auto* slice = std::get_if<SliceOperation>(&batch.operations[i].kind);
    if (slice == nullptr || end > kMaxWindowBytes) continue;
    const auto& [layout, bytes] = inputs[batch.operations[i].source];
    if (!SuitsTheModel(layout.spec) || !SuitsTheModel(result)) continue;
    const std::optional<Index> index =
        IndexForTheModel(*ToSteps(*slice, batch.operations[i].steps, layout.spec.shape()));
    if (!index) continue;
    const test::ModelResult model = test::ModelSlice({layout, *index}, bytes);
    Require(result.shape() == model.shape, "the shape is the model's");
    Require(WriteRange(job, begin, end, std::byte{0}) == model.bytes, "the bytes are the model's");
  }
}

// Returns the error that the caller would get.
absl::Status Serve(std::string_view message) {
  const grpc::Slice slice(message.data(), message.size());
  v1::StreamRequest request;
  const auto survey =
      wire::SurveyRequest(wire::ByteCursor(BytesOf(message)), *v1::StreamRequest::descriptor());
  TS_RETURN_IF_ERROR(wire::ParseMessage(grpc::ByteBuffer(&slice, 1), request));
  const size_t parsed_bytes = request.ByteSizeLong();
  request.DiscardUnknownFields();
  const bool has_unknown = request.ByteSizeLong() < parsed_bytes;
  Require(!has_unknown || !survey.ok(), "the survey misses no unknown field");
  Require(
      has_unknown || survey.ok() || absl::StrContains(survey.status().message(), "unknown field"),
      "a request that parses can be sized");
  TS_RETURN_IF_ERROR(survey.status());
  Require(std::cmp_less_equal(request.SpaceUsedLong() / 2, *survey), "its size is about right");
  TS_ASSIGN_OR_RETURN(const Batch batch, wire::FromProto(request.batch()));
  const auto is_stored = [](const auto& source) { return std::holds_alternative<Stored>(source); };
  if (std::ranges::any_of(batch.sources, is_stored)) return absl::OkStatus();

  const auto choice = static_cast<uint64_t>(request.offset());
  std::vector<Input> inputs;
  server::Sources sources(batch.sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    std::optional<Input> input = InputFor(batch.sources[i], choice + i);
    if (!input) continue;
    const auto& [layout, bytes] = inputs.emplace_back(*std::move(input));
    sources[i] = Source::InMemory(*TensorView::Make(layout, bytes), nullptr);
  }
  TS_ASSIGN_OR_RETURN(const Job job, Job::Make(batch, sources, ReserveLittle));
  if (inputs.size() < sources.size()) return absl::OkStatus();

  test::Random random(choice);
  const uint64_t offset = choice % (static_cast<uint64_t>(job.byte_count()) + 1);
  CheckMessages(job, static_cast<int64_t>(offset), random);
  CheckSlices(job, batch, inputs);
  return absl::OkStatus();
}

void CheckRequest(std::string_view message) {
  if (const absl::Status status = Serve(message); !status.ok()) RequireClearError(status);
}

std::string MutateRequest(std::string_view message, uint64_t seed) {
  v1::StreamRequest request;
  if (!request.ParseFromString(std::string(message))) request.Clear();
  MutateMessage(request, seed);
  return request.SerializeAsString();
}

std::vector<std::string> RequestSeeds() {
  std::vector<v1::StreamRequest> requests;
  const auto add = [&](const Batch& batch) {
    v1::StreamRequest& request = requests.emplace_back();
    *request.mutable_batch() = *wire::ToProto(batch, [](const TensorView&) { return true; });
    request.set_offset(std::ssize(requests) % 4);
  };
  for (test::Random random(1); requests.size() < 100;) {
    const test::SliceCase slice = test::RandomSlice(random, kMaxSourceBytes);
    add(Batch::Of(slice.layout.spec, slice.index));
  }
  for (const Framework like : {Framework::kNumpy, Framework::kOnnx, Framework::kOpenvino,
                               Framework::kTensorflow, Framework::kPytorch}) {
    add(Batch::Of(Range{int64_t{-5}, uint64_t{90}, int64_t{3}, DataType::kInt32, like}));
    add(Batch::Of(Range{0.5, -9.0, -0.1, DataType::kFloat32, like}));
  }
  const TensorSpec cube = *TensorSpec::Make(DataType::kFloat32, {5, 6, 7});
  add(Batch::Of(cube, StridedSlice{{1, 0, 0, -1}, {4, 0, 0, 0}, {2, 1, 1, 1}, 0, 1, 2, 4, 8}));
  add(Batch::Of(cube, OnnxSlice{{-1, 1}, {0, 99}, {2, 0}, {-2, 1}}));
  add(Batch::Of(cube, ArmSlice{{1, 2}, {-1, 4}}));
  add({{cube, *TensorView::Make(DataType::kUint8, {2, 3}, BytesOf("inline"))},
       {{Index{-1}, 1}, {Range{0, 9, 2}}, {Index{Slice{.step = -1}}, 0}}});
  requests.back().mutable_batch()->add_operations()->set_index_text("..., [3, 1], None");
  for (const char* chain :
       {"[[0, 1], :, [[2], [3]]].T.reshape(4, -1)[::-1]",
        ".pad((1, 2), constant_values=3)[1:].astype(half)",
        ".oindex[[1, 0], [True, False, True, True, False, True]].pad(9, 'reflect')",
        ".windows([[0, 1], [3, 2]], (2, 2))"}) {
    add(Batch::OfSteps(cube, *ParseSteps(chain)));
  }

  std::vector<std::string> seeds(requests.size());
  std::ranges::transform(requests, seeds.begin(), &v1::StreamRequest::SerializeAsString);
  return seeds;
}

}  // namespace

Target RequestTarget() { return {"request", CheckRequest, RequestSeeds, MutateRequest}; }

}  // namespace tensorslice::fuzz
