// The token files of llm.c and of Megatron, which say their own type.
#include <array>
#include <utility>

#include "field_reader.h"
#include "format/readers.h"
#include "format/zip.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice::format {
namespace {

constexpr uint64_t kGpt2 = 20240520 | uint64_t{1} << 32U;
constexpr uint64_t kLlama3 = 20240801 | uint64_t{7} << 32U;

// Returns a vector that is known to lie within `file`.
absl::StatusOr<StoredTensor> VectorAt(const HeaderSource& file, int64_t offset, DataType type,
                                      int64_t count) {
  TS_RETURN_IF_ERROR(
      file.Require(offset, CheckedMultiply(count, ByteWidth(type)).value_or(INT64_MAX)));
  TS_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(type, {count}));
  return StoredTensor{{std::move(spec)}, offset};
}

}  // namespace

bool LooksLikeBin(std::string_view start) {
  const uint64_t magic = DecodeLittleEndian(start.substr(0, 8));
  return magic == kGpt2 || magic == kLlama3 || LooksLikeLegacyPytorch(start.substr(0, 32));
}

// llm.c's header is 256 int32, which start with a magic number, a version and the count.
absl::StatusOr<Contents> ReadBin(const HeaderSource& file) {
  constexpr int64_t kHeaderBytes = 1024;
  TS_ASSIGN_OR_RETURN(const std::string start, file.size() > 0 ? file.ReadStart() : std::string());
  if (LooksLikeZip(start) || LooksLikeLegacyPytorch(start)) return ReadPytorch(file);
  const uint64_t magic = DecodeLittleEndian(start.substr(0, 8));
  if (magic != kGpt2 && magic != kLlama3) {
    return Error(ErrorReason::kUnsupportedFormat,
                 "no header gives its type; if it is raw data, start the server with --raw "
                 "'GLOB=TYPE[:SHAPE[:OFFSET]]'");
  }
  TS_RETURN_IF_ERROR(file.Require(0, kHeaderBytes));
  const auto count = static_cast<int64_t>(DecodeLittleEndian(start.substr(8, 4)));
  TS_ASSIGN_OR_RETURN(
      const StoredTensor tokens,
      VectorAt(file, kHeaderBytes, magic == kGpt2 ? DataType::kUint16 : DataType::kUint32, count));
  return Contents::Of(tokens);
}

// After the header come each sequence's length, each one's offset in bytes, and the number of each
// document's first sequence.
absl::StatusOr<Contents> ReadMegatronIndex(const HeaderSource& file) {
  using enum DataType;
  constexpr std::string_view kMagicAndVersion("MMIDIDX\0\0\1\0\0\0\0\0\0\0", 17);
  constexpr std::array kTypes = {kUint8, kInt8,    kInt16,   kInt32,
                                 kInt64, kFloat64, kFloat32, kUint16};
  FieldReader fields(file, 0);
  if (fields.Take(kMagicAndVersion.size()).value_or("") != kMagicAndVersion)
    return Error(ErrorReason::kUnsupportedFormat, "this is not the index of a Megatron data set");
  TS_ASSIGN_OR_RETURN(const int64_t code, fields.TakeLittleEndian(1));
  TS_ASSIGN_OR_RETURN(const int64_t sequences, fields.TakeLittleEndian(8));
  TS_ASSIGN_OR_RETURN(const int64_t document_count, fields.TakeLittleEndian(8));
  if (code < 1 || code > std::ssize(kTypes))
    return Error(ErrorReason::kUnsupportedType, "the type number %d is unknown", code);
  const DataType type = kTypes[code - 1];

  const auto end_of = [](const StoredTensor& part) {
    return part.byte_offset + part.ExtentBytes();
  };
  TS_ASSIGN_OR_RETURN(const StoredTensor lengths,
                      VectorAt(file, fields.position(), kInt32, sequences));
  TS_ASSIGN_OR_RETURN(const StoredTensor pointers,
                      VectorAt(file, end_of(lengths), kInt64, sequences));
  TS_ASSIGN_OR_RETURN(const StoredTensor documents,
                      VectorAt(file, end_of(pointers), kInt64, document_count));
  uint64_t count = 0;
  if (sequences > 0) {
    TS_ASSIGN_OR_RETURN(const std::string last_length, file.Read(end_of(lengths) - 4, 4));
    TS_ASSIGN_OR_RETURN(const std::string last_pointer, file.Read(end_of(pointers) - 8, 8));
    count = DecodeLittleEndian(last_pointer) / ByteWidth(type) + DecodeLittleEndian(last_length);
  }
  absl::StatusOr<TensorSpec> tokens = TensorSpec::Make(type, {static_cast<int64_t>(count)});
  if (!tokens.ok())
    return Error(ErrorReason::kDamagedFile, "its last sequence lies outside any file");

  Contents::Builder builder(file);
  TS_RETURN_IF_ERROR(builder.AddTensor("", StoredTensor{{*std::move(tokens)}}));
  TS_RETURN_IF_ERROR(builder.AddTensor("documents", documents));
  TS_RETURN_IF_ERROR(builder.AddTensor("lengths", lengths));
  TS_RETURN_IF_ERROR(builder.AddTensor("pointers", pointers));
  return std::move(builder).Finish();
}

}  // namespace tensorslice::format
