#include "result_sink.h"

#include <iostream>
#include <optional>
#include <string>
#include <utility>

#include "excerpt.h"
#include "format/npy.h"
#include "format/safetensors.h"
#include "local_tensor.h"
#include "output_file.h"
#include "print_tensor.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {
namespace {

absl::StatusOr<std::string> EncodeHeader(const OutputOptions& output, const TensorSpec& spec) {
  return IsSafetensorsPath(*output.path) ? format::EncodeSafetensorsHeader(output.key, spec)
                                         : format::EncodeNpyHeader(spec);
}

class PrintingSink final : public ResultSink {
 public:
  absl::Status Begin(const TensorSpec& spec) override {
    TS_ASSIGN_OR_RETURN(excerpt_, Excerpt::Make(spec));
    return absl::OkStatus();
  }

  absl::Status Append(std::span<const std::byte> elements) override {
    excerpt_->Feed(elements);
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    PrintTensor(*excerpt_, std::cout);
    return absl::OkStatus();
  }

 private:
  std::optional<Excerpt> excerpt_;
};

class SavingSink final : public ResultSink {
 public:
  SavingSink(OutputOptions output, std::unique_ptr<OutputFile> file)
      : output_(std::move(output)), file_(std::move(file)) {}

  absl::Status Begin(const TensorSpec& spec) override {
    TS_ASSIGN_OR_RETURN(const std::string header, EncodeHeader(output_, spec));
    return file_->Write(std::as_bytes(std::span(header)));
  }

  absl::Status Append(std::span<const std::byte> elements) override {
    return file_->Write(elements);
  }

  absl::Status Finish() override { return file_->Commit(); }

 private:
  OutputOptions output_;
  std::unique_ptr<OutputFile> file_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ResultSink>> ResultSink::Make(const OutputOptions& output) {
  if (!output.path) return std::make_unique<PrintingSink>();
  TS_ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, OutputFile::Create(*output.path));
  return std::make_unique<SavingSink>(output, std::move(file));
}

absl::Status CheckFormat(const OutputOptions& output, const TensorSpec& spec) {
  return output.path ? EncodeHeader(output, spec).status() : absl::OkStatus();
}

}  // namespace tensorslice::cli
