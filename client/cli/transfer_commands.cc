// The commands that move a tensor's bytes.
#include <cassert>
#include <filesystem>
#include <iostream>
#include <stop_token>
#include <string>

#include "absl/strings/str_format.h"
#include "commands.h"
#include "local_tensor.h"
#include "progress_bar.h"
#include "report.h"
#include "result_sink.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

// Runs `call` under a progress bar. `local` is the file that it sends, or null. If that file
// changes, the call is stopped before the server can act on what it was sent.
template <typename T>
absl::StatusOr<T> WithProgress(const Context& context, const LocalTensor* local,
                               const std::function<absl::StatusOr<T>(const CallOptions&)>& call) {
  ProgressBar bar;
  std::stop_source stop;
  absl::Status unchanged;
  CallOptions options = context.MakeCallOptions();
  options.stop = stop.get_token();
  options.on_progress = [&](const Progress& progress) {
    bar.Update(progress);
    if (local != nullptr && progress.received == 0) unchanged.Update(local->CheckUnchanged());
    if (!unchanged.ok()) stop.request_stop();
  };
  absl::StatusOr<T> result = call(options);
  TS_RETURN_IF_ERROR(unchanged);
  return result;
}

void ReportTraffic(const Context& context, int64_t sent, int64_t received,
                   const std::string& version) {
  if (!context.settings.verbose) return;
  std::cerr << absl::StrFormat("sent %s, received %s%s\n", FormatBytes(sent), FormatBytes(received),
                               version.empty() ? "" : ", version " + Escape(version));
}

std::string SourceVersion(const Manifest& manifest) {
  return manifest.source_versions.empty() ? "" : manifest.source_versions.front();
}

absl::Status DryRun(const Batch& batch, const OutputOptions& output, const Context& context) {
  TS_ASSIGN_OR_RETURN(const Manifest manifest,
                      context.client.Validate(batch, context.MakeCallOptions()));
  TS_RETURN_IF_ERROR(CheckFormat(output, manifest.results.front()));
  std::cout << manifest.results.front().ToString() << '\n';
  ReportTraffic(context, 0, 0, SourceVersion(manifest));
  return absl::OkStatus();
}

// Runs `batch`, which must have one operation, and prints or saves the result. `local` is its
// source if that is a file, and otherwise null.
absl::Status FetchAndOutput(const Batch& batch, const LocalTensor* local,
                            const OutputOptions& output, const Context& context) {
  assert(batch.operations.size() == 1);
  if (output.dry_run) return DryRun(batch, output, context);
  TS_ASSIGN_OR_RETURN(const std::unique_ptr<ResultSink> sink, ResultSink::Make(output));
  const Receiver receiver{
      .on_manifest =
          [&](const Manifest& manifest) { return sink->Begin(manifest.results.front()); },
      .on_chunk = [&](const Chunk& chunk) { return sink->Append(chunk.bytes); }};
  const auto stream = [&](const CallOptions& options) {
    return context.client.Stream(batch, receiver, options);
  };
  TS_ASSIGN_OR_RETURN(const Manifest manifest, WithProgress<Manifest>(context, local, stream));
  if (local != nullptr) TS_RETURN_IF_ERROR(local->CheckUnchanged());
  TS_RETURN_IF_ERROR(sink->Finish());
  ReportTraffic(context, local != nullptr ? local->view().spec().byte_count() : 0,
                manifest.results.front().byte_count(), SourceVersion(manifest));
  return absl::OkStatus();
}

// Forgetting the @ is the likeliest cause of an unknown name that is also a file's.
absl::Status SuggestLocalFile(const absl::Status& status, const std::string& name) {
  std::error_code ignored;
  if (!DetailsOf(status).source || !absl::IsNotFound(status) ||
      !std::filesystem::is_regular_file(name, ignored))
    return status;
  return Error(ErrorReason::kNotFound,
               "the server has no tensor named %s; to send the local file, write %s", Quote(name),
               Quote("@" + name));
}

}  // namespace

absl::Status Run(const SliceCommand& command, const Context& context) {
  if (const auto* stored = std::get_if<Stored>(&command.source)) {
    return SuggestLocalFile(
        FetchAndOutput({{*stored}, {command.operation}}, nullptr, command.output, context),
        stored->name);
  }
  TS_ASSIGN_OR_RETURN(const auto local, LocalTensor::Open(std::get<LocalFile>(command.source)));
  // A type that the output file cannot hold should fail before a long transfer, not after it.
  if (command.operation.steps.empty())
    TS_RETURN_IF_ERROR(CheckFormat(command.output, local.view().spec()));
  return FetchAndOutput({{local.view()}, {command.operation}}, &local, command.output, context);
}

absl::Status Run(const RangeCommand& command, const Context& context) {
  return FetchAndOutput(Batch::Of(command.range), nullptr, command.output, context);
}

absl::Status Run(const PutCommand& command, const Context& context) {
  TS_ASSIGN_OR_RETURN(const LocalTensor local, LocalTensor::Open(command.file));
  UploadOptions upload = command.upload;
  if (!command.attributes && !local.labels().attributes)
    return Error(ErrorReason::kLimitExceeded,
                 "the file's attributes pass the limit of %s; --attrs '{}' leaves them out",
                 FormatBytes(kMaxAttributeBytes));
  upload.attributes = command.attributes ? *command.attributes : *local.labels().attributes;
  if (upload.attributes == "{}") upload.attributes.clear();
  if (upload.dimension_names.empty()) upload.dimension_names = local.labels().dimension_names;
  const auto put = [&](const CallOptions& options) {
    return context.client.Put(command.name, local.view(), upload, options);
  };
  TS_ASSIGN_OR_RETURN(const TensorInfo stored, WithProgress<TensorInfo>(context, &local, put));
  Report(stored, context.settings.json);
  ReportTraffic(context, stored.spec.byte_count(), 0, stored.version);
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
