// The metadata of a Zarr array, in version 2 or 3.
#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "format/attributes.h"
#include "format/readers.h"
#include "json.h"
#include "labels.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "zarr_parts.h"

namespace tensorslice::format {
namespace zarr {
namespace {

constexpr int64_t kMaxMetadataBytes = 100'000'000;
constexpr size_t kMaxNameBytes = 1024;

absl::StatusOr<std::string> ReadWhole(const HeaderSource& file) {
  TS_RETURN_IF_ERROR(file.ReadStart().status());
  if (file.size() > kMaxMetadataBytes)
    return Error(ErrorReason::kLimitExceeded, "it has %d bytes; the limit is %d", file.size(),
                 kMaxMetadataBytes);
  TS_RETURN_IF_ERROR(file.Reserve(3 * file.size()));  // IsGroup makes a copy.
  return file.Read(0, file.size());
}

// A group may hold the metadata of all its arrays too, which is not worth a tree.
bool IsGroup(std::string_view metadata) {
  const std::string text = QuoteBareWords(metadata);
  bool is_group = false;
  const auto look = [&](JsonPath path, const JsonValue& value) {
    if (path.size() == 1 && path[0] == "node_type") is_group = value.text == "group";
    return absl::OkStatus();
  };
  return WalkJson(text, look).ok() && is_group;
}

// Within groups, netCDF-C names an array's dimensions only by their paths.
Json DimensionsOfNczarr(const Json& attributes) {
  const Json::json_pointer paths("/_nczarr_array/dimension_references");
  Json names;
  if (!attributes.contains(paths)) return names;
  for (const Json& path : attributes.at(paths)) {
    const std::string text = TextOf(path);
    names.push_back(text.substr(text.rfind('/') + 1));
  }
  return names;
}

// xarray puts the names among the attributes where the metadata has no place for them.
Labels LabelsOf(Json attributes, Json names) {
  constexpr const char* kNamesKey = "_ARRAY_DIMENSIONS";
  if (names.is_null() && attributes.contains(kNamesKey)) {
    names = attributes[kNamesKey];
    attributes.erase(kNamesKey);
  }
  if (names.is_null()) names = DimensionsOfNczarr(attributes);
  Labels labels{.attributes = EncodeAttributes(attributes)};
  if (!names.is_array() || names.size() > kMaxRank) return labels;
  labels.names_dimensions = true;
  for (const Json& name : names) {
    const std::string text = TextOf(name);
    labels.dimension_names.push_back(text.size() <= kMaxNameBytes ? text : "");
  }
  return labels;
}

absl::Status SetSeparator(const Json& separator, ChunkFiles& files) {
  if (separator.is_null()) return absl::OkStatus();
  if (separator != "." && separator != "/")
    return Error(ErrorReason::kDamagedFile, "its separator %s is neither '.' nor '/'",
                 Quote(separator.dump()));
  files.separator = separator.get<std::string>().front();
  return absl::OkStatus();
}

absl::Status ParseGridOfVersion3(const Json& metadata, Chunking& chunking, ChunkFiles& files) {
  constexpr auto kKnownKeys = std::to_array<std::string_view>(
      {"attributes", "chunk_grid", "chunk_key_encoding", "codecs", "data_type", "dimension_names",
       "fill_value", "node_type", "shape", "zarr_format"});
  const auto not_read = [](std::string_view what, std::string_view name) {
    return Error(ErrorReason::kUnsupportedFormat,
                 "it has the %s %s, which this server does not read", what, Quote(name));
  };
  for (const auto& [key, value] : metadata.items()) {
    const bool is_optional =
        value.empty() || (value.is_object() && value.value("must_understand", Json()) == false);
    if (!is_optional && std::ranges::count(kKnownKeys, key) == 0) return not_read("extension", key);
  }
  const Extension grid(metadata.at("chunk_grid"));
  if (grid.name != "regular") return not_read("chunk grid", grid.name);
  TS_ASSIGN_OR_RETURN(chunking.shape,
                      ParseLengths(grid.configuration.at("chunk_shape"), 0, "chunk shape"));
  const Extension keys(metadata.at("chunk_key_encoding"));
  if (keys.name != "default" && keys.name != "v2") return not_read("chunk key encoding", keys.name);
  if (keys.name == "default") {
    files.prefix = "c";
    files.separator = '/';
  }
  return SetSeparator(keys.configuration.value("separator", Json()), files);
}

// Version 2 has text of variable length as objects, whose first filter says what they are.
Json TypeOfVersion2(const Json& metadata) {
  const Json first_filter = metadata.value("filters", Json())[0]["id"];
  if (metadata.at("dtype") == "|O" && first_filter == "vlen-utf8") return "string";
  return metadata.at("dtype") == "|O" && first_filter == "vlen-bytes" ? "bytes"
                                                                      : metadata.at("dtype");
}

absl::StatusOr<StoredTensor> ParseArray(const Json& metadata) {
  const Json& version = metadata.at("zarr_format");
  if (version != 2 && version != 3)
    return Error(ErrorReason::kUnsupportedFormat, "its Zarr version is %s, and 2 and 3 are read",
                 Quote(version.dump()));
  const Json named = version == 2 ? TypeOfVersion2(metadata) : metadata.at("data_type");
  TS_ASSIGN_OR_RETURN(ElementType type, ParseType(named));
  TS_ASSIGN_OR_RETURN(StoredType element, type.AsOne());
  TS_ASSIGN_OR_RETURN(const Shape shape, ParseLengths(metadata.at("shape"), 0, "shape"));
  TS_RETURN_IF_ERROR(element.LayoutOf(shape).status());

  auto chunking = std::make_shared<Chunking>();
  ChunkFiles files;
  if (version == 2) {
    TS_ASSIGN_OR_RETURN(chunking->shape, ParseLengths(metadata.at("chunks"), 0, "chunk shape"));
    const Json separator = metadata.value("dimension_separator", Json());
    TS_RETURN_IF_ERROR(SetSeparator(separator, files));
    files.may_be_nested = separator.is_null() && shape.size() > 1;
  } else {
    TS_RETURN_IF_ERROR(ParseGridOfVersion3(metadata, *chunking, files));
  }
  if (std::ranges::count(shape, 0) > 0) std::ranges::replace(chunking->shape, 0, 1);
  if (chunking->shape.size() != shape.size() || std::ranges::count(chunking->shape, 0) > 0) {
    return Error(ErrorReason::kDamagedFile, "its chunks of %s do not fit its shape %s",
                 FormatShape(chunking->shape), FormatShape(shape));
  }
  TS_RETURN_IF_ERROR(version == 2 ? ParseCodecsOfVersion2(metadata, element, *chunking)
                                  : ParseCodecsOfVersion3(metadata.at("codecs"), element, *chunking,
                                                          files.shardings));
  if (const std::string name = named.is_array() ? "" : Extension(named).name;
      chunking->has_variable_text() != IsVariableText(name))
    return Error(ErrorReason::kDamagedFile, "its codecs do not fit its type %s", Quote(name));
  for (Field& field : type.fields) {
    if (version == 3 && field.type.ok()) field.type->byte_order = element.byte_order;
  }
  const Json fill = metadata.value("fill_value", Json());
  TS_ASSIGN_OR_RETURN(chunking->fill, ParseFill(fill, type, chunking->has_variable_text()));
  chunking->fill_is_missing_value =
      version == 2 && (IsText(element.type) ? fill.is_string() : !fill.is_null());
  chunking->index = MakeChunkIndex(std::move(files));
  TS_ASSIGN_OR_RETURN(StoredTensor array, StoredTensor::Of(std::move(type), shape));
  array.labels = std::make_shared<const Labels>(
      LabelsOf(metadata.value("attributes", Json()), metadata.value("dimension_names", Json())));
  array.chunking = std::move(chunking);
  return array;
}

}  // namespace
}  // namespace zarr

absl::StatusOr<Contents> ReadZarrMetadata(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const std::string text, zarr::ReadWhole(file));
  if (zarr::IsGroup(text)) return Contents::Builder(file).Finish();
  TS_ASSIGN_OR_RETURN(const zarr::Json metadata, ParseJsonObject(file, text));
  try {
    TS_ASSIGN_OR_RETURN(const StoredTensor array, zarr::ParseArray(metadata));
    return Contents::Of(array);
  } catch (const zarr::Json::exception& error) {
    const std::string_view cause = error.what();  // It starts with an id in brackets.
    return Error(ErrorReason::kDamagedFile, "the metadata is malformed: %s",
                 Escape(cause.substr(cause.find("] ") + 2), 200));
  }
}

absl::StatusOr<Contents> ReadZarrGroup(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const std::string text, zarr::ReadWhole(file));
  TS_ASSIGN_OR_RETURN(zarr::Json metadata, ParseJsonObject(file, text));
  Contents::Builder group(file);
  group.SetLabels({.attributes = EncodeAttributes(metadata["attributes"])});
  // Version 2 consolidates files, and version 3 nodes.
  const bool has_files = metadata.contains("zarr_consolidated_format");
  const zarr::Json& consolidated = has_files ? metadata : metadata["consolidated_metadata"];
  if (!consolidated.contains("metadata")) return std::move(group).Finish();
  for (const auto& member : consolidated["metadata"].items()) {
    const std::string& path = member.key();
    if (!has_files || path.find('/') != std::string::npos)
      TS_RETURN_IF_ERROR(group.AddGroup(has_files ? path.substr(0, path.rfind('/')) : path, {}));
  }
  return std::move(group).Finish();
}

absl::StatusOr<Contents> ReadZarrAttributes(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const std::string text, zarr::ReadWhole(file));
  TS_ASSIGN_OR_RETURN(zarr::Json attributes, ParseJsonObject(file, text));
  Contents::Builder builder(file);
  builder.SetLabels(zarr::LabelsOf(std::move(attributes), nullptr));
  return std::move(builder).Finish();
}

}  // namespace tensorslice::format
