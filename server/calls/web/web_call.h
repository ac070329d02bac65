// The calls of HTTP. docs/http.md describes what they serve.
#pragma once

#include <functional>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "server/call.h"
#include "server/web_peer.h"

namespace tensorslice::server {

using Json = nlohmann::json;

Call* NewZarrCall(const IncomingCall& incoming);
Call* NewSliceCall(const IncomingCall& incoming);
Call* NewBrowseCall(const IncomingCall& incoming);

// Returns a tensor's or a group's attributes as strict JSON, whose memory it adds to `ticket`.
absl::StatusOr<Json> ReadAttributes(std::string_view attributes, Ticket& ticket);

// Its transport must give it a WebPeer.
class WebCall : public Call {
 protected:
  explicit WebCall(const IncomingCall& incoming)
      : Call(incoming), rest_of_path_(web().target().path.substr(incoming.route.path.size())) {}

  WebPeer& web() const { return static_cast<WebPeer&>(peer()); }
  const std::string& rest_of_path() const { return rest_of_path_; }

  // Returns an empty text if the request has no such parameter.
  std::string Parameter(const std::string& name) const;
  absl::Status CheckParameters(std::initializer_list<std::string_view> known) const;

  // Gives `head` a tag that is the same for the same `contents`, on any replica. Returns whether
  // the client has those already.
  bool Tag(HttpHead& head, std::string_view contents) const;

  // Each of these passes the call on.
  absl::Status FinishWithoutBody(HttpHead head);
  absl::Status FinishAsUnchanged(HttpHead head);
  absl::Status FinishWithJson(const Json& document);
  absl::Status Describe(const Stored& tensor, std::function<absl::Status(const TensorInfo&)> next);

  static grpc::ByteBuffer BufferOf(std::string text);
  static grpc::ByteBuffer BufferOf(const SharedBytes& bytes);

 private:
  const std::string rest_of_path_;
};

}  // namespace tensorslice::server
