// The headers of files. A tensor must lie within its file and survive being written again, and what
// is read from JSON must be what a parser of whole documents sees there.
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "core/format/handmade.h"
#include "format/attributes.h"
#include "format/npy.h"
#include "format/readers.h"
#include "format/safetensors.h"
#include "format/upload.h"
#include "fuzz.h"

namespace tensorslice::fuzz {
namespace {

using Json = nlohmann::json;
using format::HeaderSource;
using format::StoredTensor;

// A file of `size` bytes: `start`, which must outlive it, and then zeros.
HeaderSource SparseFile(std::string_view start, int64_t size) {
  return {size, [=](int64_t offset, std::span<std::byte> out) {
            Require(offset >= 0 && std::ssize(out) <= size - offset, "a read is within the file");
            std::ranges::fill(out, std::byte{0});
            const auto rest = start.substr(std::min<size_t>(offset, start.size()), out.size());
            std::ranges::copy(BytesOf(rest), out.begin());
            return absl::OkStatus();
          }};
}

constexpr int64_t kLargestFile = std::numeric_limits<int64_t>::max();

void RequireWithin(const StoredTensor& tensor, const HeaderSource& file) {
  Require(
      tensor.byte_offset > 0 && tensor.layout.spec.byte_count() <= file.size() - tensor.byte_offset,
      "the tensor lies within its file");
}

// Whether a file can hold the tensor behind any header that we would write.
bool HasRoomForHeader(const TensorSpec& spec) { return spec.byte_count() < kLargestFile - 4096; }

void CheckNpyFile(const HeaderSource& file) {
  const absl::StatusOr<StoredTensor> tensor = format::ParseNpy(file);
  if (!tensor.ok()) return RequireClearError(tensor.status());
  RequireWithin(*tensor, file);
  CheckFields(*tensor);
  const TensorSpec& spec = tensor->layout.spec;
  if (!HasRoomForHeader(spec)) return;
  const absl::StatusOr<std::string> header = format::EncodeNpyHeader(spec);
  Require(header.ok(), "what was read can be written");
  const auto again = format::ParseNpy(SparseFile(*header, kLargestFile));
  Require(again.ok() && again->layout.spec == spec && again->byte_offset == std::ssize(*header),
          "what was written reads the same");
}

void CheckNpy(std::string_view input) {
  CheckNpyFile(SparseFile(input, std::ssize(input)));
  CheckNpyFile(SparseFile(input, kLargestFile));
}

std::vector<std::string> NpySeeds() {
  std::vector<std::string> seeds;
  for (const char* descr : {"|b1", "?", "<i2", ">u8", "=f4", "<c16", "|O", "<U3", "<f16", "<M8"}) {
    const auto version = static_cast<char>(seeds.size() % 3 + 1);
    seeds.push_back(test::Npy(descr, "(2, 1L)", std::string(32, 'x'), version == 2, version));
  }
  seeds.push_back(test::Npy("|u1", "(0, 3037000499, 3037000499)", ""));
  seeds.push_back(test::RawNpy(R"({"shape": (), "descr": [('a', '<f4')]})", ""));
  seeds.push_back(test::RawNpy(
      R"({'descr': [(('t', 'a\x41'), '>U2', (2,)), ('', '|V3'), ('b', [('c', '<f16'), ('d', '|S1')], (1, 2))], 'fortran_order': True, 'shape': (1,)})",
      std::string(64, 'x')));
  seeds.emplace_back(test::kLfsPointer);
  return seeds;
}

// No value if an object repeats a key, since JSON leaves open what that means.
std::optional<Json> ReadDocument(std::string_view text) {
  std::vector<std::set<std::string>> open_objects;
  bool repeats = false;
  const auto watch = [&](int /*depth*/, Json::parse_event_t event, const Json& value) {
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key) repeats |= !open_objects.back().insert(value).second;
    return true;
  };
  Json document = Json::parse(format::QuoteBareWords(text), watch, /*allow_exceptions=*/false);
  Require(!document.is_discarded(), "what was accepted is JSON");
  if (repeats) return std::nullopt;
  return document;
}

void CheckSafetensorsHeader(std::string_view input, const HeaderSource& file) {
  format::Metadata metadata;
  const auto header = format::ReadSafetensorsAndMetadata(file, metadata);
  if (!header.ok()) return RequireClearError(header.status());
  int64_t length = 0;
  std::memcpy(&length, input.data(), sizeof(length));
  const int64_t data_offset = sizeof(length) + length;
  std::optional<Json> document = ReadDocument(input.substr(sizeof(length), length));
  for (const auto& found : header->From()) {
    const absl::StatusOr<StoredTensor> tensor = header->TensorOf(found);
    if (!tensor.ok()) {
      RequireClearError(tensor.status());
      continue;
    }
    RequireWithin(*tensor, file);
    if (!document) continue;
    const TensorSpec& spec = tensor->layout.spec;
    const int64_t begin = tensor->byte_offset - data_offset;
    const Json& entry = document->at(std::string(found.key()));
    Shape shape = spec.shape();
    if (spec.type() == DataType::kFloat4E2m1fnX2) shape.back() *= 2;
    Require(entry.at("shape") == Json(shape), "the shape is the document's");
    Require(entry.at("data_offsets") == Json{begin, begin + spec.byte_count()},
            "the place is the document's");
  }
  if (!document) return;
  for (const auto& [key, text] : metadata) {
    Require(document->at("__metadata__").at(key) == text, "the metadata is the document's");
  }
  document->erase("__metadata__");
  Require(document->size() == header->From().size(), "no tensor is lost");
}

void CheckUploadHeader(const HeaderSource& file) {
  const auto tensor_of = [](const format::Contents& one) { return *one.TensorOf(*one.Find("")); };
  const absl::StatusOr<format::Contents> upload = format::ReadUpload(file);
  if (!upload.ok()) return RequireClearError(upload.status());
  RequireWithin(tensor_of(*upload), file);
  if (upload->upload_id().empty()) return;
  const TensorSpec spec = tensor_of(*upload).layout.spec;
  const absl::StatusOr<std::string> header = format::EncodeUploadHeader(spec, upload->upload_id());
  Require(header.ok(), "what was read can be written");
  const auto again = format::ReadUpload(SparseFile(*header, kLargestFile));
  Require(again.ok() && again->upload_id() == upload->upload_id() &&
              tensor_of(*again).layout.spec == spec,
          "what was written reads the same");
}

void CheckShardIndex(std::string_view input, const HeaderSource& file) {
  const absl::StatusOr<format::Contents> index = format::ReadShardIndex(file);
  if (!index.ok()) return RequireClearError(index.status());
  const std::optional<Json> document = ReadDocument(input);
  if (!document) return;
  const Json& shards = document->at("weight_map");
  Require(shards.size() == index->From().size(), "no key is lost");
  for (const auto& entry : index->From()) {
    const std::filesystem::path path = shards.at(std::string(entry.key())).get<std::string>();
    Require(path.lexically_normal() == *index->ShardOf(entry), "the shard is the document's");
  }
}

void CheckSafetensorsFile(std::string_view input) {
  const HeaderSource file = SparseFile(input, std::ssize(input));
  CheckSafetensorsHeader(input, file);
  CheckUploadHeader(file);
}

// Few mutations keep a header's length right, so the input is also taken as the JSON alone.
void CheckSafetensors(std::string_view input) {
  CheckSafetensorsFile(input);
  CheckSafetensorsFile(test::RawSafetensors(input, std::string(256, '\0')));
  CheckShardIndex(input, SparseFile(input, std::ssize(input)));
}

std::vector<std::string> SafetensorsSeeds() {
  std::vector<std::string> seeds = {
      test::Safetensors({"a", "b/c"}),
      R"({"a":{"dtype":"F4","shape":[2],"data_offsets":[0,1],"x":[null,true,-1,0.5,{}]}})",
      R"({"metadata":{"total_size":8},"weight_map":{"a":"1.safetensors","\u00e9":"b/2"}})"};
  const auto add_upload = [&](DataType type, const Shape& shape) {
    const std::string header = *format::EncodeUploadHeader(*TensorSpec::Make(type, shape), "id");
    seeds.push_back(header.substr(sizeof(int64_t)));
  };
  for (const TypeTraits& traits : kDataTypes) add_upload(traits.type, {2, 3});
  add_upload(DataType::kComplex128, Shape(kMaxRank, 1));
  return seeds;
}

}  // namespace

void CheckFields(const StoredTensor& structures) {
  if (structures.structure == nullptr) return;
  for (const format::Field& field : structures.structure->fields) {
    const absl::StatusOr<StoredTensor> tensor = structures.FieldOf(field);
    if (!tensor.ok()) RequireClearError(tensor.status());
    if (!tensor.ok() || tensor->layout.spec.element_count() == 0) continue;
    int64_t end = field.byte_offset + field.type->bytes();
    for (size_t axis = 0; axis < field.shape.size(); ++axis)
      end += (field.shape[axis] - 1) * field.byte_strides[axis];
    Require(field.byte_offset >= 0 && end <= structures.layout.spec.element_bytes(),
            "a field lies within its structure");
  }
}

Target NpyTarget() { return {"npy", CheckNpy, NpySeeds}; }
Target SafetensorsTarget() { return {"safetensors", CheckSafetensors, SafetensorsSeeds}; }

}  // namespace tensorslice::fuzz
