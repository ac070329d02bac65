#include "answers.h"

#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/escaping.h"
#include "chunk_places.h"
#include "describe.h"
#include "driver.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

using Json = nlohmann::json;

// A dataset that was asked for by name is about to be read, so its chunks' places come along.
Json RecordOf(hid_t file, const Object& object, bool was_asked_for) {
  Json record;
  record["key"] = object.key;
  if (object.failure) {
    record["reason"] = NameOf(object.failure->reason());
    record["text"] = object.failure->what();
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
  record["type"] = NameOf(storage.type.type);
  record["big_endian"] = storage.type.byte_order == std::endian::big;
  for (const auto& dimension : object.dimensions) record["dimensions"].push_back(dimension->name);
  if (storage.kind == Storage::Kind::kContiguous) {
    record["offset"] = storage.offset;
  } else {
    record[storage.kind == Storage::Kind::kCompact ? "data" : "fill"] =
        absl::Base64Escape(storage.bytes);
  }
  if (storage.kind != Storage::Kind::kChunked) return record;
  record["chunks"] = storage.chunk_shape;
  record["filters"] = storage.filters;
  record["written_shape"] = storage.written_shape;
  record["address"] = object.address;
  if (was_asked_for) {
    const std::string places(AsText<format::ChunkPlace>(LocateAllIfFew(file, object)));
    record["places"] = absl::Base64Escape(places);
  }
  return record;
}

void SendRecord(const Json& record) {
  Server().Send(FrameKind::kItem, record.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void Describe(hid_t file, const std::optional<std::string>& key) {
  if (const std::optional<Object> object = key ? DescribeAlone(file, *key) : std::nullopt)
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
    } else {
      const bool has_key = question->kind == FrameKind::kDescribeKey;
      Describe(*file, has_key ? std::optional(body) : std::nullopt);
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
