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

absl::StatusOr<std::string> EncodeHeader(const Delivery& delivery, const TensorSpec& spec) {
  return IsSafetensorsPath(*delivery.path) ? format::EncodeSafetensorsHeader(delivery.key, spec)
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
  SavingSink(Delivery delivery, std::unique_ptr<OutputFile> file)
      : delivery_(std::move(delivery)), file_(std::move(file)) {}

  absl::Status Begin(const TensorSpec& spec) override {
    TS_ASSIGN_OR_RETURN(const std::string header, EncodeHeader(delivery_, spec));
    return file_->Write(std::as_bytes(std::span(header)));
  }

  absl::Status Append(std::span<const std::byte> elements) override {
    return file_->Write(elements);
  }

  absl::Status Finish() override { return file_->Commit(); }

 private:
  Delivery delivery_;
  std::unique_ptr<OutputFile> file_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ResultSink>> ResultSink::Make(const Delivery& delivery) {
  if (!delivery.path) return std::make_unique<PrintingSink>();
  TS_ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, OutputFile::Create(*delivery.path));
  return std::make_unique<SavingSink>(delivery, std::move(file));
}

absl::Status CheckFormat(const Delivery& delivery, const TensorSpec& spec) {
  return delivery.path ? EncodeHeader(delivery, spec).status() : absl::OkStatus();
}

}  // namespace tensorslice::cli
