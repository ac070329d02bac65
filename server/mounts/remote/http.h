// The values that go to the HTTP client and come back.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "credentials.h"
#include "storage/blob.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::remote {

struct HttpRequest {
  std::string url;
  std::optional<Portion> portion;  // Without one, the body is a short document.
  std::vector<std::string> headers;
  std::string form;  // Unless it is empty, the form is posted.
  bool follows_redirects = false;
  bool avoids_proxies = false;
  bool outlasts_outages = false;
  bool is_redirected = false;  // If so, it goes where the service has sent an earlier one.

  // A file that is stored with a Content-Encoding has no ranges, so it is fetched whole and
  // decoded.
  bool decodes = false;

  // With a key, the request is signed for S3.
  std::string region;
  Secrets secrets;
};

struct HttpResponse {
  bool is_success() const { return status == 200 || status == 206; }
  std::span<const std::byte> body() const { return buffer.bytes.first(body_bytes); }
  std::string_view text() const {
    return {reinterpret_cast<const char*>(body().data()), body().size()};
  }

  int64_t status = 0;
  std::string validator;              // The ETag, or else the time of the last change.
  std::optional<absl::Duration> age;  // By the server's clock, since the file's last change.
  std::string bucket_region;
  std::string last_url;     // Empty unless there has been a redirect.
  bool is_decoded = false;  // Whether the sizes and the body are those of a decoded file.

  // After a success, the body is as much of the portion as the file has.
  int64_t file_bytes = 0;
  int64_t offset = 0;
  SharedBytes buffer;
  int64_t body_bytes = 0;
};

}  // namespace tensorslice::remote
