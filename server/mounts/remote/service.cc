#include "service.h"

#include <utility>

namespace tensorslice::remote {

ServiceCall::ServiceCall(Service& service, HttpClient& http, MakeRequest make)
    : service_(service), http_(http), make_(std::move(make)) {
  Start();
}

void ServiceCall::Start() {
  request_ = make_();
  call_.emplace(http_.Start(request_));
}

absl::StatusOr<std::shared_ptr<const HttpResponse>> ServiceCall::Await() {
  constexpr int kMaxRepeats = 3;
  for (int repeats = 0;; ++repeats, Start()) {
    auto response = call_->Await();
    if (!response.ok() || (*response)->is_success() || repeats == kMaxRepeats ||
        !service_.Learn(*request_, **response))
      return response;
  }
}

}  // namespace tensorslice::remote
