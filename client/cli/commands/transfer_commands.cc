// The commands that move a tensor's bytes.
#include <algorithm>
#include <iostream>
#include <string>

#include "commands/commands.h"
#include "commands/name_pattern.h"
#include "commands/nearest_name.h"
#include "commands/subject.h"
#include "output/file_format.h"
#include "output/output_file.h"
#include "output/print_tensor.h"
#include "output/report.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

std::vector<KeyedSpec> WithKeys(const Manifest& manifest, std::span<const std::string> keys) {
  std::vector<KeyedSpec> results;
  results.reserve(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) results.push_back({keys[i], manifest.results[i]});
  return results;
}

absl::Status Save(Subject& subject, std::span<const std::string> keys,
                  const OutputOptions& output) {
  TS_ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, OutputFile::Create(*output.path));
  // A result that the file cannot hold should fail before a long upload, not after it.
  if (subject.local() != nullptr) {
    TS_ASSIGN_OR_RETURN(const Manifest manifest, subject.Validate());
    TS_RETURN_IF_ERROR(EncoderFor(output, WithKeys(manifest, keys)).status());
  }
  std::unique_ptr<Encoder> encoder;
  const auto begin = [&](const Manifest& manifest) -> absl::Status {
    TS_ASSIGN_OR_RETURN(encoder, EncoderFor(output, WithKeys(manifest, keys)));
    return absl::OkStatus();
  };
  const auto append = [&](const Chunk& chunk) { return encoder->Append(chunk.bytes, *file); };
  TS_RETURN_IF_ERROR(subject.Stream({}, {begin, append}));
  for (bool is_whole = false; !is_whole;) {
    TS_ASSIGN_OR_RETURN(is_whole, encoder->Finish(*file));
  }
  return file->Commit();
}

// `keys` has a key for each operation. Several results can only go to a file.
absl::Status Output(Subject& subject, std::span<const std::string> keys,
                    const OutputOptions& output) {
  if (output.path && !output.dry_run) {
    TS_RETURN_IF_ERROR(Save(subject, keys, output));
  } else {
    TS_ASSIGN_OR_RETURN(const Manifest manifest, subject.Validate());
    const std::vector<KeyedSpec> results = WithKeys(manifest, keys);
    if (output.path) TS_RETURN_IF_ERROR(EncoderFor(output, results).status());
    if (output.dry_run) {
      for (const auto& [key, spec] : results)
        std::cout << spec.ToString() << (keys.size() > 1 ? "  " + Escape(key) : "") << '\n';
    } else {
      TS_ASSIGN_OR_RETURN(const Tensor shown, subject.FetchShown(results.front().spec));
      PrintTensor(results.front().spec, shown, std::cout);
    }
  }
  subject.ReportTraffic();
  return absl::OkStatus();
}

// Does the operation on each tensor that matches. Wider elements come first, which keeps the
// tensors aligned in the file unless a step changes their types.
absl::Status OutputMatches(const NamePattern& pattern, const Operation& operation,
                           const OutputOptions& output, const Context& context) {
  if (!HoldsSeveral(output))
    return Error(ErrorReason::kInvalidName, "several tensors need -o FILE.npz or FILE.safetensors");
  if (output.key != OutputOptions().key)
    return Error(ErrorReason::kInvalidName,
                 "--output-key is for one tensor; several keep their names");
  std::vector<TensorInfo> tensors;
  TS_RETURN_IF_ERROR(ForEachPage(pattern, {}, context, [&](const Listing& page) {
    tensors.insert(tensors.end(), page.tensors.begin(), page.tensors.end());
    const auto fault = std::ranges::find_if(page.problems, [](const StoreProblem& problem) {
      return DetailsOf(problem.error).reason != ErrorReason::kUnsupportedFormat;
    });
    return fault != page.problems.end() ? fault->error : absl::OkStatus();
  }));
  if (tensors.empty())
    return Error(ErrorReason::kNotFound, "no tensor matches %s%s", Quote(pattern.text()),
                 pattern.HintOnMiss());
  std::ranges::sort(tensors, {}, [](const TensorInfo& tensor) {
    return std::pair(-ByteWidth(tensor.spec.type()), std::string_view(tensor.name));
  });
  Batch batch;
  std::vector<std::string> keys;
  for (const TensorInfo& tensor : tensors) {
    batch.operations.push_back(operation);
    batch.operations.back().source = std::ssize(batch.sources);
    batch.sources.emplace_back(tensor.stored());
    keys.push_back(tensor.name.substr(pattern.prefix().rfind('/') + 1));
  }
  Subject subject(std::move(batch), context);
  const absl::Status status = Output(subject, keys, output);
  const std::optional<int64_t> at_fault = DetailsOf(status).operation;
  return at_fault < std::ssize(tensors) && at_fault
             ? WithContext(status, Quote(tensors[*at_fault].name))
             : status;
}

}  // namespace

absl::Status RunSlice(SourceArgument source, const Operation& operation,
                      const OutputOptions& output, const Context& context) {
  auto* const stored = std::get_if<Stored>(&source);
  bool decodes = (!output.path || IsForPeople(ExtensionOf(*output.path))) && !output.as_stored;
  if (decodes && stored != nullptr) {
    // Reading explains a name that leads nowhere.
    const auto info = context.client.DescribeSource(*stored, context.MakeCallOptions());
    if (absl::IsUnavailable(info.status()) || absl::IsDeadlineExceeded(info.status()))
      return info.status();
    decodes = !info.ok() || info->decoded_type;
    if (info.ok()) stored->version = info->version;
  }
  TS_ASSIGN_OR_RETURN(Subject subject, Subject::Open(source, operation, decodes, context));
  absl::Status status = Output(subject, {&output.key, 1}, output);
  if (stored == nullptr || stored->join || !DetailsOf(status).source) return status;
  const ErrorReason reason = DetailsOf(status).reason;
  const NamePattern pattern(stored->name);
  if ((reason == ErrorReason::kNotFound || reason == ErrorReason::kInvalidName) &&
      stored->version.empty() &&
      (pattern.is_glob() || (stored->name.ends_with('/') && HoldsSeveral(output))))
    return OutputMatches(pattern, operation, output, context);
  return ExplainMiss(status, stored->name, /*may_be_file=*/true, context);
}

absl::Status RunRange(const Range& range, const OutputOptions& output, const Context& context) {
  Subject subject(Batch::Of(range), context);
  return Output(subject, {&output.key, 1}, output);
}

absl::Status RunPut(const std::string& name, const LocalFile& file, UploadOptions upload,
                    const std::optional<std::string>& attributes, const Context& context) {
  TS_ASSIGN_OR_RETURN(const LocalTensor local, LocalTensor::Open(file));
  const format::Labels labels = local.labels();

  if (!attributes && !labels.attributes)
    return Error(ErrorReason::kLimitExceeded,
                 "the file's attributes pass the limit of %s; --attrs '{}' leaves them out",
                 FormatBytes(kMaxAttributeBytes));
  upload.attributes = attributes ? *attributes : *labels.attributes;
  if (upload.attributes == "{}") upload.attributes.clear();
  if (upload.dimension_names.empty()) upload.dimension_names = labels.dimension_names;
  TS_ASSIGN_OR_RETURN(const LocalTensor::Elements whole, local.Pick({}));
  absl::StatusOr<TensorInfo> stored;
  TS_RETURN_IF_ERROR(WithProgress(context, &local, [&](const CallOptions& options) {
    stored = context.client.Put(name, whole.view, upload, options);
    return stored.status();
  }));
  Report(*stored, context.settings.json);
  ReportTraffic(context, stored->spec.byte_count(), 0, stored->version);
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
