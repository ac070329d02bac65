#include "output/result_sink.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "arguments/parser.h"
#include "format/npy.h"
#include "format/zip_writer.h"
#include "output/csv_sink.h"
#include "output/png_sink.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

std::string ExtensionOf(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  return absl::AsciiStrToLower(name.substr(std::min(name.rfind('.'), name.size())));
}

std::string ExtensionOf(const OutputOptions& output) {
  return ExtensionOf(output.path.value_or(""));
}

// No list has every format, so a short extension is taken for one unless it is known to be none.
// A long one is more often a word, or the random end of a temporary file's name.
bool PromisesAnotherFormat(const std::string& extension) {
  constexpr size_t kMaxShortBytes = 5;
  constexpr const char* kWrittenOrNeutral =
      " .npy .npz .csv .tsv .png .bak .new .old .out .part .temp .tmp ";
  constexpr const char* kLongOthers =
      " .arrow .bzip2 .dicom .feather .geojson .geotiff .grib2 .ipynb .joblib .jsonl .keras"
      " .msgpack .ndjson .netcdf .nifti .parquet .pickle .rdata .safetensor .sqlite .sqlite3"
      " .tflite .tfrecord .tfrecords .torch ";
  const std::string word = ' ' + extension + ' ';
  if (extension.size() > kMaxShortBytes) return absl::StrContains(kLongOthers, word);
  return std::ranges::any_of(extension, absl::ascii_isalpha) &&
         !absl::StrContains(kWrittenOrNeutral, word);
}

// For the formats that are a header and then the elements.
class PlainSink final : public ResultSink {
 public:
  explicit PlainSink(const OutputFile& file) : file_(file) {}
  absl::Status Append(std::span<const std::byte> elements) override {
    return file_.Write(elements);
  }

 private:
  const OutputFile& file_;
};

class NpzSink final : public ResultSink {
 public:
  NpzSink(std::span<const KeyedSpec> results, const OutputFile& file)
      : results_(results.begin(), results.end()), file_(file) {}

  absl::Status Append(std::span<const std::byte> elements) override {
    TS_RETURN_IF_ERROR(OpenNextIfFull());
    left_bytes_ -= std::ssize(elements);
    zip_.NoteBytes(elements);
    return file_.Write(elements);
  }

  absl::Status Finish() override {
    TS_RETURN_IF_ERROR(OpenNextIfFull());
    TS_RETURN_IF_ERROR(file_.WriteText(zip_.EndMember()));
    return file_.WriteText(zip_.Finish());
  }

 private:
  absl::Status OpenNextIfFull() {
    while (left_bytes_ == 0 && next_ < results_.size()) {
      if (next_ > 0) TS_RETURN_IF_ERROR(file_.WriteText(zip_.EndMember()));
      const auto& [key, spec] = results_[next_++];
      TS_ASSIGN_OR_RETURN(const std::string header, format::EncodeNpyHeader(spec));
      TS_RETURN_IF_ERROR(file_.WriteText(zip_.BeginMember(key + ".npy").append(header)));
      zip_.NoteBytes(std::as_bytes(std::span(header)));
      left_bytes_ = spec.byte_count();
    }
    return absl::OkStatus();
  }

  const std::vector<KeyedSpec> results_;
  const OutputFile& file_;
  format::ZipWriter zip_;
  size_t next_ = 0;
  int64_t left_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ResultSink>> ResultSink::Begin(const OutputOptions& output,
                                                              std::span<const KeyedSpec> results,
                                                              const OutputFile& file) {
  TS_RETURN_IF_ERROR(CheckFormat(output, results));
  const std::string extension = ExtensionOf(output);
  const TensorSpec& first = results.front().spec;
  if (extension == ".npz") return std::make_unique<NpzSink>(results, file);
  if (extension == ".png") return MakePngSink(first, output.shading, file);
  if (extension == ".csv" || extension == ".tsv")
    return MakeCsvSink(first, extension == ".csv" ? ',' : '\t', file);
  TS_ASSIGN_OR_RETURN(const std::string header, extension == ".safetensors"
                                                    ? format::EncodeSafetensorsHeader(results)
                                                    : format::EncodeNpyHeader(first));
  TS_RETURN_IF_ERROR(file.WriteText(header));
  return std::make_unique<PlainSink>(file);
}

absl::Status CheckFormat(const OutputOptions& output, std::span<const KeyedSpec> results) {
  if (!output.path) return absl::OkStatus();
  const std::string extension = ExtensionOf(output);
  if (extension == ".safetensors") return format::EncodeSafetensorsHeader(results).status();
  if (extension == ".png") return CheckPng(output, results.front().spec);
  if (extension == ".csv" || extension == ".tsv") return CheckCsv(output, results.front().spec);
  for (const KeyedSpec& result : results)
    TS_RETURN_IF_ERROR(format::EncodeNpyHeader(result.spec).status());
  return absl::OkStatus();
}

bool HoldsSeveral(const OutputOptions& output) {
  return ExtensionOf(output) == ".npz" || ExtensionOf(output) == ".safetensors";
}

absl::StatusOr<std::string> ParseOutputPath(const std::string& path) {
  const std::string extension = ExtensionOf(path);
  if (!PromisesAnotherFormat(extension)) return NotEmpty(path);
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s files are not written; the formats are .npy, .npz, .safetensors, .csv, .tsv and .png",
      Quote(extension)));
}

absl::Status RefuseShape(const OutputOptions& output, const TensorSpec& spec, std::string_view rule,
                         const std::string& step) {
  std::string advice = step.empty() ? "" : "; with 'slice', add " + step + " to the index";
  if (output.index_text && !step.empty()) {
    const std::string& typed = *output.index_text;
    const bool is_chain = typed.empty() || (typed.starts_with('.') && !typed.starts_with("..")) ||
                          (typed.starts_with('[') && ParseSteps(typed + step).ok());
    const std::string longer = (is_chain ? typed : '[' + typed + ']') + step;
    if (ParseSteps(longer).ok()) advice = "; the index " + Quote(longer) + " would fit";
  }
  return Error(ErrorReason::kInvalidShape, "%s cannot hold %s, since %s%s", ExtensionOf(output),
               spec.ToString(), rule, advice);
}

std::string IndexOfLastAxes(const TensorSpec& spec, int rank) {
  return '[' + absl::StrJoin(std::vector<int>(spec.rank() - rank), ", ") + ']';
}

}  // namespace tensorslice::cli
