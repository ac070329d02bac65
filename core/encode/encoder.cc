#include "encode/encoder.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "encode/numbers.h"
#include "encoders.h"
#include "format/npy.h"
#include "format/zip_writer.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "tensorslice/steps.h"

namespace tensorslice {
namespace {

// For the formats that are a header and then the elements.
class PlainEncoder final : public Encoder {
 public:
  explicit PlainEncoder(std::string header) : header_(std::move(header)) {}

  absl::Status Append(std::span<const std::byte> elements, ByteSink& file) override {
    TS_RETURN_IF_ERROR(file.WriteText(std::exchange(header_, "")));
    return file.Write(elements);
  }

  absl::StatusOr<bool> Finish(ByteSink& file) override {
    TS_RETURN_IF_ERROR(file.WriteText(header_));
    return true;
  }

 private:
  std::string header_;  // Empty once it has been written.
};

class NpzEncoder final : public Encoder {
 public:
  struct Member {
    std::string name;
    std::string npy_header;
    int64_t element_bytes = 0;
  };

  explicit NpzEncoder(std::vector<Member> members) : members_(std::move(members)) {}

  absl::Status Append(std::span<const std::byte> elements, ByteSink& file) override {
    TS_RETURN_IF_ERROR(OpenNextIfFull(file));
    left_bytes_ -= std::ssize(elements);
    zip_.NoteBytes(elements);
    return file.Write(elements);
  }

  absl::StatusOr<bool> Finish(ByteSink& file) override {
    TS_RETURN_IF_ERROR(OpenNextIfFull(file));
    TS_RETURN_IF_ERROR(file.WriteText(zip_.EndMember()));
    TS_RETURN_IF_ERROR(file.WriteText(zip_.Finish()));
    return true;
  }

 private:
  absl::Status OpenNextIfFull(ByteSink& file) {
    while (left_bytes_ == 0 && next_ < members_.size()) {
      if (next_ > 0) TS_RETURN_IF_ERROR(file.WriteText(zip_.EndMember()));
      const Member& member = members_[next_++];
      TS_RETURN_IF_ERROR(file.WriteText(zip_.BeginMember(member.name).append(member.npy_header)));
      zip_.NoteBytes(std::as_bytes(std::span(member.npy_header)));
      left_bytes_ = member.element_bytes;
    }
    return absl::OkStatus();
  }

  const std::vector<Member> members_;
  format::ZipWriter zip_;
  size_t next_ = 0;
  int64_t left_bytes_ = 0;
};

}  // namespace

EncoderOrError MakeEncoder(const EncodeOptions& options,
                           std::span<const format::KeyedSpec> results) {
  const std::string& extension = options.extension;
  const TensorSpec& first = results.front().spec;
  if (IsForPeople(extension) || extension == ".json") {
    if (TraitsOf(first.type()).kind == TypeKind::kPacked)
      return RefuseShape(options, first, "each element is two numbers", "");
    if (extension == ".json") return MakeJsonEncoder(first);
    if (extension == ".png" && !HasMagnitude(first.type()))
      return RefuseShape(options, first, "its elements have no shade", "");
    return extension == ".png" ? MakePngEncoder(options, first)
                               : MakeCsvEncoder(options, first, extension == ".csv" ? ',' : '\t');
  }
  if (extension == ".npz") {
    std::vector<NpzEncoder::Member> members;
    for (const auto& [key, spec] : results) {
      TS_ASSIGN_OR_RETURN(std::string header, format::EncodeNpyHeader(spec));
      members.push_back({key + ".npy", std::move(header), spec.byte_count()});
    }
    return std::make_unique<NpzEncoder>(std::move(members));
  }
  TS_ASSIGN_OR_RETURN(std::string header, extension == ".safetensors"
                                              ? format::EncodeSafetensorsHeader(results)
                                              : format::EncodeNpyHeader(first));
  return std::make_unique<PlainEncoder>(std::move(header));
}

bool IsForPeople(std::string_view extension) {
  return extension == ".png" || extension == ".csv" || extension == ".tsv";
}

absl::Status RefuseShape(const EncodeOptions& options, const TensorSpec& spec,
                         std::string_view rule, const std::string& step) {
  std::string advice = step.empty() ? "" : "; with 'slice', add " + step + " to the index";
  if (options.index_text && !step.empty()) {
    const std::string& typed = *options.index_text;
    const bool is_chain = typed.empty() || (typed.starts_with('.') && !typed.starts_with("..")) ||
                          (typed.starts_with('[') && ParseSteps(typed + step).ok());
    const std::string longer = (is_chain ? typed : '[' + typed + ']') + step;
    if (ParseSteps(longer).ok()) advice = "; the index " + Quote(longer) + " would fit";
  }
  return Error(ErrorReason::kInvalidShape, "%s cannot hold %s, since %s%s", options.extension,
               spec.ToString(), rule, advice);
}

std::string IndexOfLastAxes(const TensorSpec& spec, int rank) {
  return '[' + absl::StrJoin(std::vector<int>(spec.rank() - rank), ", ") + ']';
}

}  // namespace tensorslice
