#include "output/result_sink.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "format/npy.h"
#include "format/zip_writer.h"
#include "output/numbers.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

// For the formats that are a header and then the elements.
class PlainSink final : public ResultSink {
 public:
  explicit PlainSink(std::string header) : header_(std::move(header)) {}

  absl::Status Append(std::span<const std::byte> elements, const OutputFile& file) override {
    TS_RETURN_IF_ERROR(file.WriteText(std::exchange(header_, "")));
    return file.Write(elements);
  }

  absl::Status Finish(const OutputFile& file) override { return file.WriteText(header_); }

 private:
  std::string header_;  // Empty once it has been written.
};

class NpzSink final : public ResultSink {
 public:
  struct Member {
    std::string name;
    std::string npy_header;
    int64_t element_bytes = 0;
  };

  explicit NpzSink(std::vector<Member> members) : members_(std::move(members)) {}

  absl::Status Append(std::span<const std::byte> elements, const OutputFile& file) override {
    TS_RETURN_IF_ERROR(OpenNextIfFull(file));
    left_bytes_ -= std::ssize(elements);
    zip_.NoteBytes(elements);
    return file.Write(elements);
  }

  absl::Status Finish(const OutputFile& file) override {
    TS_RETURN_IF_ERROR(OpenNextIfFull(file));
    TS_RETURN_IF_ERROR(file.WriteText(zip_.EndMember()));
    return file.WriteText(zip_.Finish());
  }

 private:
  absl::Status OpenNextIfFull(const OutputFile& file) {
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

SinkOrError MakeSink(const OutputOptions& output, std::span<const KeyedSpec> results) {
  const std::string extension = ExtensionOf(output.path.value_or(""));
  const TensorSpec& first = results.front().spec;
  if (output.path && IsForPeople(output)) {
    if (TraitsOf(first.type()).kind == TypeKind::kPacked)
      return RefuseShape(output, first, "each element is two numbers", "");
    if (extension == ".png" && !HasMagnitude(first.type()))
      return RefuseShape(output, first, "its elements have no shade", "");
    return extension == ".png" ? MakePngSink(output, first)
                               : MakeCsvSink(output, first, extension == ".csv" ? ',' : '\t');
  }
  if (extension == ".npz") {
    std::vector<NpzSink::Member> members;
    for (const auto& [key, spec] : results) {
      TS_ASSIGN_OR_RETURN(std::string header, format::EncodeNpyHeader(spec));
      members.push_back({key + ".npy", std::move(header), spec.byte_count()});
    }
    return std::make_unique<NpzSink>(std::move(members));
  }
  TS_ASSIGN_OR_RETURN(std::string header, extension == ".safetensors"
                                              ? format::EncodeSafetensorsHeader(results)
                                              : format::EncodeNpyHeader(first));
  return std::make_unique<PlainSink>(std::move(header));
}

std::string ExtensionOf(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  return absl::AsciiStrToLower(name.substr(std::min(name.rfind('.'), name.size())));
}

bool IsForPeople(const OutputOptions& output) {
  const std::string extension = ExtensionOf(output.path.value_or(""));
  return !output.path || extension == ".png" || extension == ".csv" || extension == ".tsv";
}

bool HoldsSeveral(const OutputOptions& output) {
  const std::string extension = ExtensionOf(output.path.value_or(""));
  return extension == ".npz" || extension == ".safetensors";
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
  return Error(ErrorReason::kInvalidShape, "%s cannot hold %s, since %s%s",
               ExtensionOf(output.path.value_or("")), spec.ToString(), rule, advice);
}

std::string IndexOfLastAxes(const TensorSpec& spec, int rank) {
  return '[' + absl::StrJoin(std::vector<int>(spec.rank() - rank), ", ") + ']';
}

}  // namespace tensorslice::cli
