// GET /slice/NAME?view=TEXT&format=npy|csv|json|png
#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "format/npy.h"
#include "tensorslice/internal/percent_coding.h"
#include "tensorslice/internal/text.h"
#include "web/view_call.h"

namespace tensorslice::server {
namespace {

struct FileType {
  std::string_view extension;
  const char* content_type;
};

constexpr auto kFileTypes = std::to_array<FileType>({{".npy", "application/octet-stream"},
                                                     {".csv", "text/csv; charset=utf-8"},
                                                     {".json", "application/json"},
                                                     {".png", "image/png"}});

class SliceCall final : public ViewCall {
 public:
  explicit SliceCall(const IncomingCall& incoming) : ViewCall(incoming) {}

 private:
  absl::Status OnRequest() override {
    // Each character of a view's text can become a term, and a loop of its plan.
    constexpr int64_t kBytesOfACharacter = 128;
    TS_RETURN_IF_ERROR(
        CheckParameters({"view", "format", "as_stored", "range", "colormap", "concat", "version"}));
    TS_RETURN_IF_ERROR(ChooseFormat());
    TS_ASSIGN_OR_RETURN(const Stored tensor, Subject());
    const std::string view = Parameter("view");
    TS_RETURN_IF_ERROR(
        call().ticket->Reserve({.memory_bytes = kBytesOfACharacter * std::ssize(view)}));
    TS_ASSIGN_OR_RETURN(steps_, view.empty() ? Steps() : ParseSteps(view));
    return Describe(tensor, [this, tensor](TensorInfo info) {
      info.join = tensor.join;
      if (info.decoded_type && IsForPeople(options_.extension) && !options_.as_stored)
        steps_.emplace(steps_.begin(), DecodeStep{});
      const std::string file_name = info.name.substr(info.name.rfind('/') + 1) + options_.extension;
      HttpHead head;
      head.Add("Content-Type", content_type_);
      head.Add("Content-Disposition", "inline; filename*=UTF-8''" + PercentEncoded(file_name));
      return ServeView(info, std::move(steps_), std::move(head), !tensor.version.empty());
    });
  }

  absl::StatusOr<Stored> Subject() const {
    Stored tensor{rest_of_path(), Parameter("version")};
    if (Parameter("concat").empty()) return tensor;
    TS_ASSIGN_OR_RETURN(JoinAxis axis, JoinAxis::Parse(Parameter("concat")));
    tensor.join = Concat{tensor.name, std::move(axis)};
    return tensor;
  }

  absl::Status ChooseFormat() {
    const std::string format = absl::AsciiStrToLower(Parameter("format"));
    options_ = {.extension = format.empty() ? ".npy" : '.' + format,
                .as_stored = web().target().parameters.contains("as_stored"),
                .index_text = Parameter("view"),
                .temporary_directory = engine().spool_directory};
    const auto* type = std::ranges::find(kFileTypes, options_.extension, &FileType::extension);
    if (type == kFileTypes.end())
      return Error(ErrorReason::kMalformedMessage, "the format %s is not npy, csv, json or png",
                   Quote(format));
    content_type_ = type->content_type;
    absl::Status status;
    if (const std::string flag = Parameter("as_stored");
        !flag.empty() && !absl::SimpleAtob(flag, &options_.as_stored))
      status = absl::InvalidArgumentError("as_stored is true or false");
    if (!Parameter("range").empty()) status.Update(options_.shading.ParseRange(Parameter("range")));
    if (!Parameter("colormap").empty())
      status.Update(options_.shading.ParseColormap(Parameter("colormap")));
    if (options_.shading.is_asked_for() && format != "png")
      status.Update(absl::InvalidArgumentError("range and colormap need format=png"));
    return status.ok() ? status
                       : MakeError(ErrorReason::kMalformedMessage, std::string(status.message()));
  }

  absl::StatusOr<Body> BodyOf(const TensorSpec& result) override {
    Body body;
    if (options_.extension == ".npy") {
      TS_ASSIGN_OR_RETURN(body.preamble, format::EncodeNpyHeader(result));
    } else {
      TS_ASSIGN_OR_RETURN(body.encoder,
                          MakeEncoder(options_, std::array{format::KeyedSpec{"", result}}));
    }
    return body;
  }

  EncodeOptions options_;
  std::string content_type_;
  Steps steps_;
};

}  // namespace

Call* NewSliceCall(const IncomingCall& incoming) { return new SliceCall(incoming); }

}  // namespace tensorslice::server
