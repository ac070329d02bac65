// What differs between a bucket and a web server.
#pragma once

#include <memory>
#include <string>

#include "http_client.h"
#include "remote/location.h"
#include "remote/object_store.h"
#include "tensorslice/error.h"

namespace tensorslice::remote {

// It is thread-safe. A `key` is a whole path within the bucket or the host.
class Service {
 public:
  virtual ~Service() = default;

  // May wait for credentials.
  virtual absl::StatusOr<HttpRequest> RequestFor(const std::string& key) = 0;

  // Returns the error for a response that is no success. It has kNotFound only for a missing file.
  virtual absl::Status ErrorOf(const HttpResponse& response) = 0;

  // Does what ObjectStore::List does, with whole keys.
  virtual absl::StatusOr<ObjectPage> List(const std::string& /*prefix*/,
                                          const std::string& /*token*/) {
    return Error(ErrorReason::kUnsupportedFormat,
                 "a web server's files can be named, but not listed");
  }
};

// `http` must outlive the bucket. Neither function touches the network.
absl::StatusOr<std::unique_ptr<Service>> MakeBucket(const std::string& name, HttpClient& http);
absl::StatusOr<std::unique_ptr<Service>> MakeWebServer(const Location& location,
                                                       const std::string& token_file);

}  // namespace tensorslice::remote
