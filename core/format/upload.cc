#include "format/upload.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "format/safetensors.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

constexpr const char* kTensorKey = "tensor";
constexpr const char* kFormatKey = "tensorslice.format";
constexpr const char* kIdKey = "tensorslice.id";
constexpr const char* kComplexKey = "tensorslice.complex128";
constexpr const char* kUploadFormat = "1";

// How the halves of complex128 elements appear in the float64 shape: as a last axis of 2 or, where
// the rank leaves no room for one, as a last axis of twice the length.
constexpr const char* kPairs = "pairs";
constexpr const char* kInterleaved = "interleaved";

absl::StatusOr<TensorSpec> ComplexSpec(const TensorSpec& stored, std::string_view mark) {
  Shape shape = stored.shape();
  if (stored.type() == DataType::kFloat64 && !shape.empty()) {
    if (mark == kPairs && shape.back() == 2) {
      shape.pop_back();
      return TensorSpec::Make(DataType::kComplex128, shape);
    }
    if (mark == kInterleaved && shape.back() % 2 == 0) {
      shape.back() /= 2;
      return TensorSpec::Make(DataType::kComplex128, shape);
    }
  }
  return Error(ErrorReason::kDamagedFile, "%s cannot hold complex128 as %s", stored.ToString(),
               Quote(mark));
}

}  // namespace

absl::Status CheckUploadId(std::string_view id) {
  constexpr size_t kMaxIdBytes = 64;
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  if (!id.empty() && id.size() <= kMaxIdBytes && std::ranges::all_of(id, allowed)) {
    return absl::OkStatus();
  }
  return Error(ErrorReason::kInvalidName,
               "the upload id %s is not 1 to %d letters, digits, '-' and '_'", Quote(id),
               kMaxIdBytes);
}

absl::StatusOr<std::string> EncodeUploadHeader(const TensorSpec& spec, const std::string& id) {
  Metadata metadata = {{kFormatKey, kUploadFormat}, {kIdKey, id}};
  if (spec.type() != DataType::kComplex128) {
    return EncodeSafetensorsHeader(kTensorKey, spec, metadata);
  }
  Shape shape = spec.shape();
  if (spec.rank() < kMaxRank) {
    shape.push_back(2);
    metadata[kComplexKey] = kPairs;
  } else {
    shape.back() *= 2;
    metadata[kComplexKey] = kInterleaved;
  }
  TS_ASSIGN_OR_RETURN(const TensorSpec stored, TensorSpec::Make(DataType::kFloat64, shape));
  return EncodeSafetensorsHeader(kTensorKey, stored, metadata);
}

absl::StatusOr<Contents> ReadUpload(const HeaderSource& file) {
  Metadata metadata;
  TS_ASSIGN_OR_RETURN(const Contents contents, ReadSafetensorsAndMetadata(file, metadata));
  const bool is_upload = metadata.contains(kFormatKey);
  if (is_upload && metadata[kFormatKey] != kUploadFormat) {
    return Error(ErrorReason::kUnsupportedType,
                 "the upload has format %s, from a newer release; this one reads format %s",
                 Quote(metadata[kFormatKey]), kUploadFormat);
  }
  if (contents.From().size() != 1) {
    return Error(ErrorReason::kDamagedFile,
                 "its suffix is reserved for files with one tensor, and it has %d: rename it",
                 contents.From().size());
  }
  TS_ASSIGN_OR_RETURN(StoredTensor tensor, contents.TensorOf(contents.From().front()));
  if (!is_upload) return Contents::Of(tensor);

  if (!CheckUploadId(metadata[kIdKey]).ok()) {
    return Error(ErrorReason::kDamagedFile, "the upload's id is missing or malformed");
  }
  if (metadata.contains(kComplexKey)) {
    TS_ASSIGN_OR_RETURN(tensor.layout.spec, ComplexSpec(tensor.layout.spec, metadata[kComplexKey]));
  }
  return Contents::Of(tensor, metadata[kIdKey]);
}

}  // namespace tensorslice::format
