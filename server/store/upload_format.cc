#include "upload_format.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr const char* kTensorKey = "tensor";
constexpr const char* kFormatKey = "tensorslice.format";
constexpr const char* kIdKey = "tensorslice.id";
constexpr const char* kComplexKey = "tensorslice.complex128";
constexpr const char* kFormat = "1";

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
  format::ByKey<std::string> metadata = {{kFormatKey, kFormat}, {kIdKey, id}};
  if (spec.type() != DataType::kComplex128) {
    return format::EncodeSafetensorsHeader(kTensorKey, spec, metadata);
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
  return format::EncodeSafetensorsHeader(kTensorKey, stored, metadata);
}

absl::StatusOr<UploadHeader> ParseUpload(const format::HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(format::SafetensorsHeader header, format::ParseSafetensors(file));
  const bool is_upload = header.metadata.contains(kFormatKey);
  if (is_upload && header.metadata[kFormatKey] != kFormat) {
    return Error(ErrorReason::kUnsupportedType,
                 "the upload has format %s, from a newer release; this one reads format %s",
                 Quote(header.metadata[kFormatKey]), kFormat);
  }
  if (header.tensors.size() != 1) {
    return Error(ErrorReason::kDamagedFile,
                 "its suffix is reserved for files with one tensor, and it has %d: rename it",
                 header.tensors.size());
  }
  TS_ASSIGN_OR_RETURN(format::StoredTensor tensor, std::move(header.tensors.begin()->second));
  if (!is_upload) return UploadHeader{std::move(tensor), ""};

  if (!CheckUploadId(header.metadata[kIdKey]).ok()) {
    return Error(ErrorReason::kDamagedFile, "the upload's id is missing or malformed");
  }
  if (header.metadata.contains(kComplexKey)) {
    TS_ASSIGN_OR_RETURN(tensor.layout.spec,
                        ComplexSpec(tensor.layout.spec, header.metadata[kComplexKey]));
  }
  return UploadHeader{std::move(tensor), header.metadata[kIdKey]};
}

}  // namespace tensorslice::server
