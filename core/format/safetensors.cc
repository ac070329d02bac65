#include "format/safetensors.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "absl/strings/str_join.h"
#include "field_reader.h"
#include "json.h"
#include "labels.h"
#include "tensorslice/catalog.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

using Kind = JsonValue::Kind;

constexpr int64_t kLengthBytes = 8;
constexpr std::string_view kMetadataKey = "__metadata__";

// Metadata beyond this is passed over. An upload's marks fit beside the largest attributes.
constexpr size_t kMaxMetadataBytes = kMaxAttributeBytes + (512 << 10);

struct TypeName {
  DataType type;
  std::string_view name;
};

constexpr auto kTypeNames = std::to_array<TypeName>({
    {DataType::kBool, "BOOL"},
    {DataType::kInt8, "I8"},
    {DataType::kInt16, "I16"},
    {DataType::kInt32, "I32"},
    {DataType::kInt64, "I64"},
    {DataType::kUint8, "U8"},
    {DataType::kUint16, "U16"},
    {DataType::kUint32, "U32"},
    {DataType::kUint64, "U64"},
    {DataType::kFloat16, "F16"},
    {DataType::kBfloat16, "BF16"},
    {DataType::kFloat32, "F32"},
    {DataType::kFloat64, "F64"},
    {DataType::kComplex64, "C64"},
    {DataType::kFloat8E4m3fn, "F8_E4M3"},
    {DataType::kFloat8E5m2, "F8_E5M2"},
    {DataType::kFloat8E4m3fnuz, "F8_E4M3FNUZ"},
    {DataType::kFloat8E5m2fnuz, "F8_E5M2FNUZ"},
    {DataType::kFloat8E8m0fnu, "F8_E8M0"},
    {DataType::kFloat4E2m1fnX2, "F4"},  // F4 counts single floats, and our type counts pairs.
});

// One tensor's part of the header, gathered value by value.
class Entry {
 public:
  // `path` starts within the entry. Unknown fields are ignored, as the library ignores them.
  void Add(JsonPath path, const JsonValue& value) {
    if (path[0] == "dtype" && path.size() == 1 && value.kind == Kind::kString) dtype_ = value.text;
    if (path[0] == "shape") AddCount(path, value, shape_);
    if (path[0] == "data_offsets") AddCount(path, value, offsets_);
  }

  // Returns where the tensor's bytes end, counted from the end of the header.
  int64_t end() const { return HasOffsets() ? offsets_->back() : 0; }

  // The file is known to reach end().
  absl::StatusOr<StoredTensor> Finish(int64_t data_offset) const {
    if (!dtype_ || !shape_ || !HasOffsets()) {
      return Error(ErrorReason::kDamagedFile, "its '%s' is missing or malformed",
                   !dtype_ ? "dtype" : (!shape_ ? "shape" : "data_offsets"));
    }
    const auto* known = std::ranges::find(kTypeNames, *dtype_, &TypeName::name);
    if (known == kTypeNames.end()) {
      return Error(ErrorReason::kUnsupportedType, "the type %s is not supported", Quote(*dtype_));
    }
    if (shape_->size() > kMaxRank) {
      return Error(ErrorReason::kLimitExceeded, "its rank is above the limit of %d", kMaxRank);
    }
    const int64_t bytes = offsets_->back() - offsets_->front();
    Shape shape = *shape_;
    if (known->type == DataType::kFloat4E2m1fnX2) {
      if (shape.empty() || shape.back() % 2 != 0) {
        return Error(ErrorReason::kUnsupportedType, "the rows of F4 %s do not end on whole bytes",
                     FormatShape(shape));
      }
      shape.back() /= 2;
    }
    auto spec = TensorSpec::Make(known->type, shape);
    if (!spec.ok() || spec->byte_count() != bytes) {
      return Error(ErrorReason::kDamagedFile, "its data_offsets span %d bytes, which is not %s %s",
                   bytes, NameOf(known->type), FormatShape(*shape_));
    }
    return StoredTensor{Layout{*std::move(spec)}, data_offset + offsets_->front()};
  }

 private:
  static void AddCount(JsonPath path, const JsonValue& value, std::optional<Shape>& list) {
    if (path.size() == 1 && value.kind == Kind::kArray) {
      list.emplace();
    } else if (path.size() != 2 || value.kind != Kind::kCount) {
      list.reset();
    } else if (list && list->size() <= kMaxRank) {  // One too many tells as much as all of them.
      list->push_back(value.count);
    }
  }

  bool HasOffsets() const {
    return offsets_ && offsets_->size() == 2 && offsets_->front() <= offsets_->back();
  }

  std::optional<std::string> dtype_;
  std::optional<Shape> shape_;
  std::optional<Shape> offsets_;
};

class HeaderParser {
 public:
  HeaderParser(const HeaderSource& file, int64_t json_bytes, Metadata& metadata)
      : file_(file), data_offset_(kLengthBytes + json_bytes), metadata_(metadata), builder_(file) {}

  absl::StatusOr<Contents> Parse() && {
    const auto visit = [this](JsonPath path, const JsonValue& value) { return Visit(path, value); };
    const int64_t json_bytes = data_offset_ - kLengthBytes;
    TS_RETURN_IF_ERROR(WalkJson(file_, kLengthBytes, json_bytes, visit));
    TS_RETURN_IF_ERROR(FinishEntry());
    TS_RETURN_IF_ERROR(builder_.AddPart("header", ZipMember{kLengthBytes, json_bytes, json_bytes}));
    if (metadata_bytes_ > 0)
      builder_.SetLabels({.attributes = metadata_bytes_ <= kMaxMetadataBytes
                                            ? EncodeTextAttributes(metadata_)
                                            : std::nullopt});
    return std::move(builder_).Finish();
  }

 private:
  absl::Status Visit(JsonPath path, const JsonValue& value) {
    if (path.empty()) {
      if (value.kind == Kind::kObject) return absl::OkStatus();
      return Error(ErrorReason::kDamagedFile, "the header is not a JSON object");
    }
    if (path[0] == kMetadataKey) {
      if (path.size() == 2 && value.kind == Kind::kString) return AddMetadata(path[1], value.text);
    } else if (path.size() > 1) {
      entry_->Add(path.subspan(1), value);
    } else if (value.kind != Kind::kObject) {
      return Error(ErrorReason::kDamagedFile, "the header's entry %s is not an object",
                   Quote(path[0]));
    } else {
      TS_RETURN_IF_ERROR(FinishEntry());
      key_ = path[0];
      entry_.emplace();
    }
    return absl::OkStatus();
  }

  absl::Status AddMetadata(const std::string& key, std::string_view text) {
    constexpr int64_t kBytesOfAnItem = 256;
    constexpr int64_t kCopies = 3;                      // The item, a tree, and then JSON.
    const size_t bytes = key.size() + text.size() + 6;  // With JSON's punctuation.
    metadata_bytes_ += bytes;
    if (metadata_bytes_ > kMaxMetadataBytes) return absl::OkStatus();
    TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfAnItem + kCopies * bytes));
    metadata_[key] = text;
    return absl::OkStatus();
  }

  absl::Status FinishEntry() {
    if (!entry_) return absl::OkStatus();
    TS_RETURN_IF_ERROR(file_.Require(data_offset_, entry_->end()));
    return builder_.AddTensor(key_, entry_->Finish(data_offset_));
  }

  const HeaderSource& file_;
  int64_t data_offset_;
  Metadata& metadata_;
  size_t metadata_bytes_ = 0;
  Contents::Builder builder_;
  std::string key_;
  std::optional<Entry> entry_;
};

}  // namespace

absl::StatusOr<Contents> ReadSafetensorsAndMetadata(const HeaderSource& file, Metadata& metadata) {
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  TS_RETURN_IF_ERROR(file.Require(kLengthBytes, 1));
  if (!LooksLikeSafetensors(start)) {
    return Error(ErrorReason::kDamagedFile, "this is not a .safetensors file: it starts with %s",
                 Quote(start.substr(0, kLengthBytes + 1)));
  }
  const uint64_t length = DecodeLittleEndian(start.substr(0, kLengthBytes));
  if (length > kMaxSafetensorsHeaderBytes) {
    return Error(ErrorReason::kDamagedFile, "the header claims %d bytes; the format allows %d",
                 length, kMaxSafetensorsHeaderBytes);
  }
  TS_RETURN_IF_ERROR(file.Require(kLengthBytes, length));
  return HeaderParser(file, length, metadata).Parse();
}

bool LooksLikeSafetensors(std::string_view start) {
  return start.find_first_of("{ \t\r\n", kLengthBytes) == kLengthBytes;
}

absl::StatusOr<Contents> ReadSafetensors(const HeaderSource& file) {
  Metadata metadata;
  return ReadSafetensorsAndMetadata(file, metadata);
}

absl::StatusOr<std::string> EncodeSafetensorsHeader(std::string_view key, const TensorSpec& spec,
                                                    const Metadata& metadata) {
  return EncodeSafetensorsHeader(std::array{KeyedSpec{std::string(key), spec}}, metadata);
}

absl::StatusOr<std::string> EncodeSafetensorsHeader(std::span<const KeyedSpec> tensors,
                                                    const Metadata& metadata) {
  std::vector<std::string> members;
  if (!metadata.empty()) {
    std::vector<std::string> items;
    for (const auto& [name, text] : metadata)
      items.push_back(QuoteJson(name) + ":" + QuoteJson(text));
    members.push_back(absl::StrFormat(R"("%s":{%s})", kMetadataKey, absl::StrJoin(items, ",")));
  }
  int64_t offset = 0;
  for (const auto& [key, spec] : tensors) {
    const auto* known = std::ranges::find(kTypeNames, spec.type(), &TypeName::type);
    if (known == kTypeNames.end()) {
      return Error(ErrorReason::kUnsupportedType, ".safetensors cannot hold %s: use .npy",
                   NameOf(spec.type()));
    }
    if (key == kMetadataKey) {
      return Error(ErrorReason::kInvalidName, ".safetensors reserves the key %s", Quote(key));
    }
    Shape shape = spec.shape();
    if (spec.type() == DataType::kFloat4E2m1fnX2) {
      if (shape.empty() || shape.back() > INT64_MAX / 2)
        return Error(ErrorReason::kUnsupportedType, ".safetensors cannot hold %s", spec.ToString());
      shape.back() *= 2;
    }
    if (spec.byte_count() > INT64_MAX - offset)
      return Error(ErrorReason::kInvalidShape, "the tensors' sizes add up to more than 2^63 bytes");
    members.push_back(absl::StrFormat(R"(%s:{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})",
                                      QuoteJson(key), known->name, absl::StrJoin(shape, ","),
                                      offset, offset + spec.byte_count()));
    offset += spec.byte_count();
  }
  std::string json = '{' + absl::StrJoin(members, ",") + '}';

  // The data starts on a cache line.
  constexpr size_t kAlignment = 64;
  json.append((kAlignment - (kLengthBytes + json.size()) % kAlignment) % kAlignment, ' ');
  return EncodeLittleEndian(json.size(), kLengthBytes) + json;
}

}  // namespace tensorslice::format
