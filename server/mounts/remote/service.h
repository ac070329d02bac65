// What differs between a bucket and a web server.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "aws_settings.h"
#include "http_client.h"
#include "remote/location.h"
#include "remote/object_store.h"
#include "tensorslice/error.h"

namespace tensorslice::remote {

// It is thread-safe. A `key` is a whole path within the bucket or the host.
class Service {
 public:
  virtual ~Service() = default;

  // May wait for credentials. `target` is where an earlier request for the key has led, or empty.
  virtual absl::StatusOr<HttpRequest> RequestFor(const std::string& key,
                                                 const std::string& target) = 0;

  // Takes in a response that is no success, and returns whether a new request would fare better.
  virtual bool Learn(const HttpRequest& /*request*/, const HttpResponse& /*response*/) {
    return false;
  }

  // Returns the error for a response that is no success. It has kNotFound only for a missing file.
  virtual absl::Status ErrorOf(const HttpResponse& response) = 0;

  // Does what ObjectStore::List does, with whole keys.
  virtual absl::StatusOr<ObjectPage> List(const std::string& /*prefix*/,
                                          const std::string& /*token*/) {
    return Error(ErrorReason::kUnsupportedFormat,
                 "a web server's files can be named, but not listed");
  }
};

// A request that is made anew while its service learns from the refusals. Destroying it cancels it.
class ServiceCall {
 public:
  using MakeRequest = std::function<absl::StatusOr<HttpRequest>()>;

  // The references must outlive the call.
  ServiceCall(Service& service, HttpClient& http, MakeRequest make);

  bool IsDone() const { return call_->IsDone(); }
  absl::StatusOr<std::shared_ptr<const HttpResponse>> Await();

 private:
  void Start();

  Service& service_;
  HttpClient& http_;
  const MakeRequest make_;
  absl::StatusOr<HttpRequest> request_;
  std::optional<HttpClient::Call> call_;
};

// `http` must outlive the bucket. Neither function touches the network.
absl::StatusOr<std::unique_ptr<Service>> MakeBucket(const std::string& name,
                                                    const AwsSettings& settings,
                                                    const RemoteOptions& options, HttpClient& http);
absl::StatusOr<std::unique_ptr<Service>> MakeWebServer(const Location& location,
                                                       const std::string& token_file);

}  // namespace tensorslice::remote
