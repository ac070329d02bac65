#include "commands/subject.h"

#include <algorithm>
#include <iostream>
#include <stop_token>
#include <utility>

#include "output/print_tensor.h"
#include "output/progress_bar.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

std::string VersionIn(const Manifest& manifest) {
  return manifest.source_versions.size() == 1 ? manifest.source_versions.front() : "";
}

}  // namespace

absl::StatusOr<Subject> Subject::Open(const SourceArgument& source, Operation operation,
                                      bool decodes, const Context& context) {
  if (const auto* stored = std::get_if<Stored>(&source)) {
    if (decodes) operation.steps.emplace(operation.steps.begin(), DecodeStep{});
    return Subject({{*stored}, {std::move(operation)}}, context);
  }
  TS_ASSIGN_OR_RETURN(LocalTensor local, LocalTensor::Open(std::get<LocalFile>(source)));
  if (decodes || Decodes(operation.steps)) {
    const auto first = operation.steps.begin();
    const auto is_decode = [](const Step& step) {
      return std::holds_alternative<DecodeStep>(step);
    };
    const std::span<const Step> earlier(
        first, decodes ? first : std::ranges::find_if(operation.steps, is_decode));
    TS_RETURN_IF_ERROR(WithContext(local.Decode(earlier), "the tensor cannot be decoded"));
  }
  if (NamesAnAxis(operation.steps)) {
    TS_ASSIGN_OR_RETURN(Steps steps, ToSteps(std::get<SliceOperation>(operation.kind),
                                             operation.steps, local.spec().shape()));
    TS_ASSIGN_OR_RETURN(
        steps, WithNumberedAxes(std::move(steps), local.spec(), local.labels().dimension_names));
    operation = {.steps = std::move(steps)};
  }
  Subject subject({{local.spec()}, {std::move(operation)}}, context);
  subject.local_ = std::move(local);
  return subject;
}

absl::StatusOr<Manifest> Subject::Validate() {
  TS_ASSIGN_OR_RETURN(Manifest manifest,
                      context_.client.Validate(batch_, context_.MakeCallOptions()));
  for (size_t i = 0; i < std::min(batch_.sources.size(), manifest.source_versions.size()); ++i) {
    if (auto* stored = std::get_if<Stored>(&batch_.sources[i]))
      stored->version = manifest.source_versions[i];
  }
  version_ = VersionIn(manifest);
  return manifest;
}

absl::Status Subject::Stream(const Steps& more, const Receiver& receiver, const Steps& endings) {
  Batch batch = batch_;
  Operation& operation = batch.operations.front();
  operation.steps.insert(operation.steps.end(), more.begin(), more.end());
  std::optional<LocalTensor::Elements> sent;
  if (local_) {
    TS_ASSIGN_OR_RETURN(sent, local_->ReadFor(operation));
    batch.sources = {sent->view};
    sent_bytes_ += sent->view.spec().byte_count();
  }
  if (!endings.empty()) batch.operations.resize(endings.size(), Operation(operation));
  for (size_t i = 0; i < endings.size(); ++i) batch.operations[i].steps.push_back(endings[i]);
  const auto stream = [&](const CallOptions& options) -> absl::Status {
    TS_ASSIGN_OR_RETURN(const Manifest manifest, context_.client.Stream(batch, receiver, options));
    received_bytes_ += manifest.ByteCount().value_or(0);
    version_ = VersionIn(manifest);
    return local_ ? local_->Confirm() : absl::OkStatus();
  };
  return WithProgress(context_, local(), stream);
}

absl::StatusOr<Tensor> Subject::Fetch(const Steps& more) {
  TS_ASSIGN_OR_RETURN(std::vector<Tensor> results, FetchEach(more, {}));
  return std::move(results.front());
}

absl::StatusOr<std::vector<Tensor>> Subject::FetchEach(const Steps& more, const Steps& endings) {
  std::vector<Tensor> results;
  const auto allocate = [&results](const Manifest& manifest) -> absl::Status {
    for (const TensorSpec& spec : manifest.results) {
      TS_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(spec));
      results.push_back(std::move(result));
    }
    return absl::OkStatus();
  };
  const auto place = [&results](const Chunk& chunk) {
    CopyBytes(chunk.bytes, results[chunk.result].bytes().data() + chunk.byte_offset);
    return absl::OkStatus();
  };
  TS_RETURN_IF_ERROR(Stream(more, {allocate, place}, endings));
  return results;
}

absl::StatusOr<Tensor> Subject::FetchShown(const TensorSpec& result) {
  TS_ASSIGN_OR_RETURN(const Steps corners, StepsToShown(result));
  if (corners.empty() || !batch_.sources.empty()) return Fetch(corners);

  // A range takes no steps, so all of its elements stream past, and the two ends are kept.
  TS_ASSIGN_OR_RETURN(Tensor ends,
                      Tensor::Allocate(*TensorSpec::Make(result.type(), {2 * kCornerLength})));
  const int64_t half = std::ssize(ends.bytes()) / 2;
  const auto keep_ends = [&](const Chunk& chunk) {
    for (int64_t i = 0; i < 2 * half; ++i) {
      const int64_t at = (i < half ? i : result.byte_count() - (2 * half - i)) - chunk.byte_offset;
      if (at >= 0 && at < std::ssize(chunk.bytes)) ends.bytes()[i] = chunk.bytes[at];
    }
    return absl::OkStatus();
  };
  TS_RETURN_IF_ERROR(Stream({}, {.on_chunk = keep_ends}));
  return ends;
}

void Subject::ReportTraffic() const {
  cli::ReportTraffic(context_, sent_bytes_, received_bytes_, version_);
}

absl::Status WithProgress(const Context& context, const LocalTensor* local,
                          absl::FunctionRef<absl::Status(const CallOptions&)> call) {
  ProgressBar bar;
  std::stop_source stop;
  absl::Status unchanged;
  CallOptions options = context.MakeCallOptions();
  options.stop = stop.get_token();
  options.on_progress = [&](const Progress& progress) {
    bar.Update(progress);
    if (local != nullptr && progress.received == 0) unchanged.Update(local->Confirm());
    if (!unchanged.ok()) stop.request_stop();
  };
  const absl::Status status = call(options);
  return unchanged.ok() ? status : unchanged;
}

void ReportTraffic(const Context& context, int64_t sent, int64_t received,
                   const std::string& version) {
  if (!context.settings.verbose) return;
  std::cerr << absl::StrFormat("sent %s, received %s%s\n", FormatBytes(sent), FormatBytes(received),
                               version.empty() ? "" : ", version " + Escape(version));
}

}  // namespace tensorslice::cli
