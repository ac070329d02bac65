// Zarr's metadata, the shards and chunks that it leads to, and the filters that only HDF5 has.
#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "decode/chunk_decoder.h"
#include "format/attributes.h"
#include "format/readers.h"
#include "fuzz.h"
#include "support/memory_blob.h"
#include "tensorslice/cpu_backend.h"

namespace tensorslice::fuzz {
namespace {

void CheckChunk(const format::Chunking& chunking, std::string_view stored) {
  if (chunking.widest_bytes > 1 << 16) return;
  const format::HeaderSource file = SmallFile(stored);
  ByteRange place{0, file.size()};
  if (chunking.index != nullptr) {
    format::ChunkPosition last(chunking.shape.size());
    for (size_t axis = 0; axis < last.size(); ++axis)
      last[axis] = chunking.index->ChunksInAFile(axis) - 1;
    Cache cache(std::make_shared<Admission>(AdmissionLimits{1 << 30}), 1 << 20);
    const auto found =
        chunking.index->Locate(test::MemoryBlob(std::string(stored)), {&last, 1}, cache);
    if (!found.ok()) return RequireClearError(found.status());
    if (!found->front()) return;
    Require(place.Contains(found->front()->range) && found->front()->range.size() >= 0,
            "a chunk lies within its shard");
    place = found->front()->range;
  }
  CheckDecoding(chunking, file, {place});
}

absl::StatusOr<format::StoredTensor> ArrayOf(std::string_view metadata) {
  const absl::StatusOr<format::Contents> contents = format::ReadZarrMetadata(SmallFile(metadata));
  if (!contents.ok()) return contents.status();
  if (contents->From().empty()) return MakeError(ErrorReason::kNotFound, "it is a group");
  return contents->TensorOf(contents->From().front());
}

void CheckMetadata(std::string_view input) {
  if (const auto labels = format::ReadZarrAttributes(SmallFile(input)); !labels.ok())
    RequireClearError(labels.status());
  const absl::StatusOr<format::StoredTensor> array = ArrayOf(input);
  if (!array.ok()) return RequireClearError(array.status());
  const format::Chunking& chunking = *array->chunking;
  Require(format::CheckAttributes(*array->labels->attributes).ok(), "the attributes are JSON");
  CheckFields(*array);
  if (chunking.has_variable_text()) return;
  Require(std::ssize(chunking.fill) <= array->layout.spec.element_bytes(),
          "the fill fits a record");
  int64_t reach = array->layout.spec.element_bytes();
  for (int axis = 0; axis < array->layout.spec.rank(); ++axis)
    reach += (chunking.shape.at(axis) - 1) * chunking.byte_strides.at(axis);
  Require(reach == chunking.bytes, "the strides fill a chunk");
  CheckChunk(chunking, std::string(std::min<int64_t>(chunking.bytes, 1 << 16), '\0'));
}

std::string Version2(const std::string& codecs) {
  return absl::StrCat(
      R"({"zarr_format":2,"shape":[9,9],"chunks":[2,4],"dtype":">i2","fill_value":"AAE=","order":"F",)",
      R"("dimension_separator":"/","compressor":null,"filters":[)", codecs, "]}");
}

std::string Version3(const std::string& codecs) {
  return absl::StrCat(
      R"({"zarr_format":3,"node_type":"array","shape":[9,9],"data_type":"complex64","fill_value":["NaN","0x3f800000"],)",
      R"("chunk_grid":{"name":"regular","configuration":{"chunk_shape":[2,2]}},"chunk_key_encoding":"default",)",
      R"("attributes":{"a":[NaN,-Infinity]},"dimension_names":["y",null],"codecs":[)", codecs,
      "]}");
}

std::string Sharded(const std::string& codecs, const std::string& index) {
  return absl::StrCat(
      R"({"name":"sharding_indexed","configuration":{"chunk_shape":[1,2],"codecs":[)", codecs,
      R"(],"index_codecs":)", index, "}}");
}

std::vector<std::string> MetadataSeeds() {
  std::vector<std::string> seeds;
  for (const char* codecs :
       {R"({"id":"blosc"})", R"({"id":"zstd"})", R"({"id":"gzip"})",
        R"({"id":"shuffle","elementsize":3},{"id":"zlib"})",
        R"({"id":"lz4"},{"id":"shuffle"},{"id":"fletcher32"})",
        R"({"id":"packbits"},{"id":"adler32","location":"end"})",
        R"({"id":"delta","dtype":">i2","astype":"i1"})",
        R"({"id":"astype","decode_dtype":"<f8","encode_dtype":"f2"})",
        R"({"id":"fixedscaleoffset","dtype":"<i2","astype":">f4","scale":0.5,"offset":3})",
        R"({"id":"crc32"},{"id":"bitround"})"})
    seeds.push_back(Version2(codecs));
  const std::string big = R"({"name":"bytes","configuration":{"endian":"big"}})";
  seeds.push_back(Version3(Sharded(big, R"(["bytes"],"index_location":"start")")));
  seeds.push_back(Version3(Sharded(big, R"(["bytes","crc32c"])")));
  seeds.push_back(Version3(Sharded(Sharded(big, "[" + big + "]"), R"(["bytes"])")));
  seeds.push_back(
      Version3(R"({"name":"transpose","configuration":{"order":[1,0]}},"bytes","zstd","crc32c")"));
  return seeds;
}

std::vector<std::string> SeedsOfAllTypes() {
  std::vector<std::string> seeds = MetadataSeeds();
  const auto add = [&seeds](const std::string& metadata, const char* type, const char* fill) {
    seeds.push_back(absl::StrReplaceAll(metadata, {{R"(">i2")", type},
                                                   {R"("complex64")", type},
                                                   {R"("AAE=")", fill},
                                                   {R"(["NaN","0x3f800000"])", fill}}));
  };
  add(Version2(R"({"id":"vlen-utf8"},{"id":"zstd"})"), R"("|O")", R"("n/a")");
  add(Version2(""), R"([["a",">U2",[2]],["","|V1"],["b",[["c","|S3"]]]])", R"("AAE=")");
  add(Version3(R"("vlen-bytes")"), R"("bytes")", R"("AAE=")");
  add(Version3(R"("bytes")"),
      R"({"name":"struct","configuration":{"fields":[{"name":"a","data_type":"int8"},{"name":"b","data_type":{"name":"fixed_length_utf32","configuration":{"length_bytes":8}}}]}})",
      R"({"a":1,"b":"x"})");
  return seeds;
}

// The first byte chooses the type and a compressor. A chunk has three texts, which must fit the
// length that is measured, and no shorter one.
void CheckTexts(std::string_view input) {
  using enum format::Codec::Kind;
  if (input.empty()) return;
  const auto choice = static_cast<uint8_t>(input[0]);
  format::StoredType type{choice % 2 == 0 ? DataType::kUnicode : DataType::kBytes};
  format::Chunking chunking{.shape = {3}, .codecs = {{.kind = kVariableText, .decoded = type}}};
  if (choice / 2 % 3 > 0) chunking.codecs.push_back({choice / 2 % 3 == 1 ? kZstd : kZlib});
  const CpuBackend backend;
  const format::HeaderSource file = SmallFile(input.substr(1));
  const auto longest = decode::ChunkDecoder(backend).MeasureText(chunking, file, {0, file.size()});
  if (!longest.ok()) return RequireClearError(longest.status());
  for (const int64_t length : {*longest, *longest - 1}) {
    if (length < 1) continue;
    chunking.codecs[0].decoded.text_length = type.text_length = length;
    chunking.codecs[0].decoded_bytes = chunking.bytes = 3 * type.bytes();
    chunking.widest_bytes = 1 << 22;
    std::vector<std::byte> out(chunking.bytes);
    const absl::Status status = decode::ChunkDecoder(backend).Decode(
        chunking, file, {0, file.size()}, {0, chunking.bytes}, out);
    Require(status.ok() == (length == *longest), "the measured length is the least that fits");
  }
}

std::vector<std::string> TextSeeds() {
  using namespace std::string_literals;
  const std::string texts = "\3\0\0\0\1\0\0\0x\0\0\0\0\4\0\0\0\xc3\xadyz"s;
  return {'\0' + texts, '\1' + texts, "\2\x28\xb5\x2f\xfd\x20\x15\xa9\0\0"s + texts};
}

// The first byte chooses among the arrays of MetadataSeeds.
void CheckChunks(std::string_view input) {
  static const std::vector<std::string> kMetadata = MetadataSeeds();
  if (input.empty()) return;
  CheckChunk(*ArrayOf(kMetadata[static_cast<uint8_t>(input[0]) % kMetadata.size()])->chunking,
             input.substr(1));
}

std::vector<std::string> ChunkSeeds() {
  using namespace std::string_literals;
  const std::string data(16, '\0');
  const std::string deflated = "\x63\x60\x40\5\0"s;
  std::vector<std::string> seeds = {
      "\0\2\1\3\2\x10\0\0\0\x10\0\0\0\x20\0\0\0"s + data,
      "\1\x28\xb5\x2f\xfd\x20\x10\x81\0\0"s + data,
      "\2\x1f\x8b\x08\0\0\0\0\0\0\3"s + deflated + "\x55\x4b\xbb\xec\x10\0\0\0"s,
      "\3\x78\x9c"s + deflated + "\0\x10\0\1"s};
  for (char array = 4; array < 14; ++array) {
    for (const size_t bytes : {4, 7, 8, 16, 20, 32, 36, 48})
      seeds.push_back(array + std::string(bytes, '\0'));
  }
  return seeds;
}

// The first byte chooses the filter, and the next five are its settings. A chunk has 256 bytes.
void CheckFilters(std::string_view input) {
  using enum format::Codec::Kind;
  constexpr std::array kFilters = {kBitshuffle, kLz4Blocks, kLzf, kSzip};
  if (input.size() < 6) return;
  const auto byte = [input](size_t at) -> uint32_t { return static_cast<uint8_t>(input[at]); };
  format::Chunking chunking{.shape = {256}, .byte_strides = {1}, .bytes = 256, .widest_bytes = 256};
  chunking.codecs = {{.kind = kFilters[byte(0) % kFilters.size()],
                      .decoded_bytes = 256,
                      .shuffled_bytes = 1 + byte(1),
                      .settings = {byte(2), byte(3), byte(4), byte(5)}}};
  CheckChunk(chunking, input.substr(6));
}

std::vector<std::string> FilterSeeds() {
  using namespace std::string_literals;
  const std::string whole = "\0\0\0\0\0\0\1\0\0\0\1\0"s;  // It is one block of 256 bytes.
  const std::string lz4 = "\0\0\0\x0b\x1fx\1\0\xe7\x50xxxxx"s;
  return {"\0\3\0\0\0\0"s + std::string(256, 'x'), "\0\1\0\2\0\0"s + whole + lz4,
          "\1\0\0\0\0\0"s + whole + lz4, "\2\0\0\0\0\0\0x\xe0\xf6\0"s,
          "\3\0\xa9\x10\x08\x80\0\1\0\0"s + std::string(260, '\xff')};
}

}  // namespace

void CheckDecoding(const format::Chunking& chunking, const format::HeaderSource& file,
                   const format::ChunkPlace& place) {
  const CpuBackend backend;
  decode::ChunkDecoder decoder(backend);
  std::vector<std::byte> zeros(chunking.bytes);
  std::vector<std::byte> ones(chunking.bytes, std::byte{0xFF});
  const absl::Status status =
      decoder.Decode(chunking, file, place.range, {0, chunking.bytes}, zeros, place.skipped_codecs);
  if (!status.ok()) return RequireClearError(status);
  Require(
      decoder.Decode(chunking, file, place.range, {0, chunking.bytes}, ones, place.skipped_codecs)
          .ok(),
      "it decodes again");
  // LZ4, which these use, can be told to copy from what it has not yet written.
  const auto may_look_ahead = [](const format::Codec& codec) {
    using enum format::Codec::Kind;
    return codec.kind == kBlosc || codec.kind == kLz4 || codec.kind == kLz4Blocks ||
           codec.kind == kBitshuffle;
  };
  Require(zeros == ones || std::ranges::any_of(chunking.codecs, may_look_ahead),
          "every byte is written");
}

Target ZarrTarget() { return {"zarr", CheckMetadata, SeedsOfAllTypes}; }
Target TextsTarget() { return {"texts", CheckTexts, TextSeeds}; }
Target ChunksTarget() { return {"chunks", CheckChunks, ChunkSeeds}; }
Target FiltersTarget() { return {"filters", CheckFilters, FilterSeeds}; }

}  // namespace tensorslice::fuzz
