#include "web/web_call.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "format/attributes.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

std::vector<Route> WebRoutes() {
  return {{"Zarr", "/zarr/", NewZarrCall},
          {"Slice", "/slice/", NewSliceCall},
          {"Browse", "/browse/", NewBrowseCall}};
}

absl::StatusOr<Json> ReadAttributes(std::string_view attributes, Ticket& ticket) {
  constexpr int64_t kBytesOfAValue = 160;
  const int64_t values =
      std::ranges::count_if(attributes, [](char c) { return c == ',' || c == '[' || c == '{'; });
  TS_RETURN_IF_ERROR(
      ticket.Reserve({.memory_bytes = 3 * std::ssize(attributes) + kBytesOfAValue * values}));
  Json parsed =
      Json::parse(format::QuoteBareWords(attributes), nullptr, /*allow_exceptions=*/false);
  return parsed.is_object() ? std::move(parsed) : Json::object();
}

std::string WebCall::Parameter(const std::string& name) const {
  const auto found = web().target().parameters.find(name);
  return found != web().target().parameters.end() ? found->second : "";
}

absl::Status WebCall::CheckParameters(std::initializer_list<std::string_view> known) const {
  for (const auto& [name, value] : web().target().parameters) {
    if (std::ranges::count(known, name) > 0) continue;
    return Error(ErrorReason::kMalformedMessage, "the parameter %s is not one of %s", Quote(name),
                 absl::StrJoin(std::vector<std::string>(known.begin(), known.end()), ", "));
  }
  return absl::OkStatus();
}

bool WebCall::Tag(HttpHead& head, std::string_view contents) const {
  const std::string tag = absl::StrFormat("\"%016x\"", std::hash<std::string_view>()(contents));
  head.Add("ETag", tag);
  return peer().Header("If-None-Match").find(tag) != std::string_view::npos;
}

absl::Status WebCall::FinishWithoutBody(HttpHead head) {
  web().SetHead(std::move(head));
  return FinishWith(BufferOf(""));
}

absl::Status WebCall::FinishAsUnchanged(HttpHead head) {
  return FinishWithoutBody({304, std::move(head.headers)});
}

absl::Status WebCall::FinishWithJson(const Json& document) {
  HttpReply reply = HttpReply::Of("application/json",
                                  document.dump(-1, ' ', false, Json::error_handler_t::replace));
  reply.head.Add("Cache-Control", "no-cache");
  if (Tag(reply.head, reply.body)) return FinishAsUnchanged(std::move(reply.head));
  TS_RETURN_IF_ERROR(call().ticket->Reserve({.memory_bytes = std::ssize(reply.body)}));
  web().SetHead(std::move(reply.head));
  return FinishWith(BufferOf(std::move(reply.body)));
}

absl::Status WebCall::Describe(const Stored& tensor,
                               std::function<absl::Status(const TensorInfo&)> next) {
  if (const std::optional<TensorInfo> info = resources().store.InfoIfBrief(tensor))
    return next(*info);
  const Work work = resources().store.WorkToOpen(tensor);
  return Then({work}, [this, tensor, work, next = std::move(next)]() -> absl::Status {
    TS_ASSIGN_OR_RETURN(
        const TensorInfo info,
        resources().store.Info(tensor, Attributes::kSmall, engine().scheduler.WaitersFor(work)));
    return next(info);
  });
}

grpc::ByteBuffer WebCall::BufferOf(std::string text) {
  const auto owner = std::make_shared<std::string>(std::move(text));
  return BufferOf(SharedBytes{owner, std::as_writable_bytes(std::span(*owner))});
}

grpc::ByteBuffer WebCall::BufferOf(const SharedBytes& bytes) {
  const grpc::Slice slice = wire::Lend(bytes);
  return {&slice, 1};
}

}  // namespace tensorslice::server
