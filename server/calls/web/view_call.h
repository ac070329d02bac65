#pragma once

#include <memory>
#include <optional>
#include <string>

#include "encode/encoder.h"
#include "server/request.h"
#include "web/web_call.h"

namespace tensorslice::server {

// A call whose body may be a view of one tensor. It feeds a Request, and takes the next message
// only when the client has taken all of the last.
class ViewCall : public WebCall, private Request::Sink {
 protected:
  // How the view's bytes become a body. With no encoder they follow the preamble as they are.
  struct Body {
    std::string preamble = {};
    std::unique_ptr<Encoder> encoder = {};
  };

  using WebCall::WebCall;

  // Passes the call on. The body must follow from the tensor's version, the URL and `variant`. If
  // the URL `is_pinned` to that version, clients may keep the body.
  absl::Status ServeView(const TensorInfo& tensor, Steps steps, HttpHead head, bool is_pinned,
                         std::string_view variant = "");

  virtual absl::StatusOr<Body> BodyOf(const TensorSpec& /*result*/) { return Body(); }

 private:
  absl::Status OnPlanned(const Manifest& manifest) final;
  void OnReadyToPlace(int64_t bytes) final;
  void OnMessage(OutputMessage output) final;
  void OnProgress(SummaryProgress /*progress*/) final { request_->OnDelivered(true); }
  void OnEnd(absl::StatusOr<OutputMessage> last) final;
  void AfterWrite(bool ok) final;

  void WriteNextPart();
  void EncodeNextPart();

  // Ends the call once the request's tasks have stopped.
  void GiveUp(const absl::Status& error);

  HttpHead head_;
  Body body_;
  SharedBytes placed_;
  SharedBytes unsent_;
  bool has_ended_ = false;
  absl::Status error_;
  std::optional<Request> request_;
};

}  // namespace tensorslice::server
