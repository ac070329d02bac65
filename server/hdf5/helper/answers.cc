#include "answers.h"

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/escaping.h"
#include "chunk_places.h"
#include "convert.h"
#include "describe.h"
#include "driver.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

using Json = nlohmann::json;

Json ElementOf(const Type& type) {
  Json element = {{"bytes", type.bytes}};
  if (!type.refusal.empty()) element["text"] = type.refusal;
  for (const Type& member : type.members) {
    Json& added = element["members"].emplace_back(ElementOf(member));
    added["name"] = member.name;
    added["offset"] = member.offset;
    added["shape"] = member.shape;
  }
  if (!type.is_plain()) return element;
  const format::StoredType& served = type.plain.served;
  element["type"] = NameOf(served.type);
  element["big_endian"] = served.byte_order == std::endian::big;
  element["text_length"] = served.text_length;
  return element;
}

Json MappingsOf(const Storage& storage) {
  const auto numbers = [](const format::Selection& selection) {
    Json ranges = Json::array();
    for (const auto& [start, stride, count, block, positions] : selection)
      ranges.push_back({start, stride, count, block, positions});
    return ranges;
  };
  Json mappings = Json::array();
  for (const auto& [source, from, to, stretch] : storage.mappings)
    mappings.push_back(Json::array({source.file, source.key, numbers(from), numbers(to)}));
  return mappings;
}

// A dataset that was asked for by name is about to be read, so its chunks' places come along.
Json RecordOf(hid_t file, const Object& object, bool was_asked_for) {
  Json record;
  record["key"] = object.key;
  if (object.failure) {
    record["reason"] = NameOf(object.failure->reason());
    record["text"] = object.failure->what();
    return record;
  }
  if (object.link) {
    record["file"] = object.link->file;
    record["target"] = object.link->key;
    return record;
  }
  const format::Labels labels = object.attributes.ToLabels();
  record["attributes"] = labels.attributes ? Json(*labels.attributes) : Json();
  record["attribute_types"] = labels.attribute_types;
  if (object.is_group) {
    record["group"] = true;
    return record;
  }
  const Storage& storage = object.storage;
  record["shape"] = object.shape;
  record["element"] = ElementOf(storage.type);
  for (const auto& dimension : object.dimensions)
    record[object.axis_names.empty() ? "dimensions" : "netcdf_dimensions"].push_back(
        dimension->name);
  if (std::ranges::count(object.axis_names, "") < std::ssize(object.axis_names))
    record["dimensions"] = object.axis_names;
  if (storage.kind == Storage::Kind::kContiguous) {
    record["offset"] = storage.offset;
  } else if (storage.kind == Storage::Kind::kConverted) {
    record["converted"] = true;
  } else {
    record[storage.kind == Storage::Kind::kCompact ? "data" : "fill"] =
        absl::Base64Escape(storage.bytes);
  }
  if (storage.kind == Storage::Kind::kVirtual) record["mappings"] = MappingsOf(storage);
  if (storage.kind < Storage::Kind::kChunked) return record;
  record["chunks"] = storage.chunk_shape;
  record["filters"] = storage.filters;
  record["written_shape"] = storage.written_shape;
  record["address"] = object.address;
  if (was_asked_for && storage.kind == Storage::Kind::kChunked) {
    const std::string places(AsText<format::ChunkPlace>(LocateAllIfFew(file, object)));
    record["places"] = absl::Base64Escape(places);
  }
  return record;
}

void SendRecord(const Json& record) {
  Server().Send(FrameKind::kItem, record.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void SendInPieces(std::string_view bytes) {
  constexpr size_t kPieceBytes = 4 * kReadBytes;
  for (size_t at = 0; at < bytes.size(); at += kPieceBytes)
    Server().Send(FrameKind::kItem, bytes.substr(at, kPieceBytes));
}

void Describe(hid_t file, const std::string& key, bool may_be_alone) {
  if (const std::optional<Object> object = may_be_alone ? DescribeAlone(file, key) : std::nullopt)
    return SendRecord(RecordOf(file, *object, /*was_asked_for=*/true));
  for (const Object& object : DescribeAll(file)) {
    BeginStep();
    SendRecord(RecordOf(file, object, object.key == key));
  }
}

}  // namespace

void AnswerQuestions() try {
  std::unique_ptr<Id> file;
  std::string opening;  // The file is opened within the question that follows kOpen.
  while (const std::optional<Frame> question = Server().Receive()) {
    BeginStep();
    std::string body(question->body);
    if (question->kind == FrameKind::kOpen) {
      file.reset();
      opening = std::move(body);
      continue;
    }
    if (!file) file = std::make_unique<Id>(OpenServedFile(opening));
    if (question->kind == FrameKind::kLocate) {
      const std::vector<int64_t> numbers = ValuesIn<int64_t>(body);
      Server().Send(FrameKind::kItem, AsText<format::ChunkPlace>(LocateChunks(
                                          *file, numbers.at(0), std::span(numbers).subspan(1))));
    } else if (question->kind == FrameKind::kConvert) {
      SendInPieces(ConvertBox(*file, ValuesIn<int64_t>(body)));
    } else {
      Describe(*file, body, question->kind == FrameKind::kDescribeKey);
    }
    BeginStep();
    Server().Send(FrameKind::kDone, std::array<int64_t, 1>{Failure::HasMetDamage() ? 1 : 0});
  }
} catch (const Failure& failure) {
  BeginStep();
  Server().Send(FrameKind::kFailed,
                absl::StrFormat("%s %s", NameOf(failure.reason()), failure.what()));
  Server().Flush();
}

}  // namespace tensorslice::hdf5
