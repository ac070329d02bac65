#include <utility>

#include "credentials.h"
#include "service.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::remote {
namespace {

class WebServer final : public Service {
 public:
  WebServer(Location location, Credentials::Provider provider)
      : location_(std::move(location)), credentials_(std::move(provider)) {}

  absl::StatusOr<HttpRequest> RequestFor(const std::string& key,
                                         const std::string& target) override {
    TS_ASSIGN_OR_RETURN(const Secrets secrets, credentials_.Get());
    HttpRequest request{.url = target.empty() ? location_.UrlOf(key) : target,
                        .follows_redirects = true};
    request.is_redirected = !request.url.starts_with(location_.origin + '/');
    request.outlasts_outages = target.empty();
    if (!secrets.token.empty() && !request.is_redirected)
      request.headers.push_back("Authorization: Bearer " + secrets.token);
    return request;
  }

  absl::Status ErrorOf(const HttpResponse& response) override {
    const int64_t status = response.status;
    if (status != 401 && status != 403) {
      return Error(status == 404 || status == 410 ? ErrorReason::kNotFound : ErrorReason::kIoError,
                   "HTTP %d", status);
    }
    credentials_.NoteRefusal();
    return Error(ErrorReason::kAccessDenied,
                 "HTTP %d; see --url-token-file, though some servers say so of a missing file",
                 status);
  }

 private:
  const Location location_;
  Credentials credentials_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> MakeWebServer(const Location& location,
                                                       const std::string& token_file) {
  const auto read = [token_file]() -> absl::StatusOr<Secrets> {
    if (token_file.empty()) return Secrets();
    TS_ASSIGN_OR_RETURN(std::string token, ReadTokenFile(token_file));
    return Secrets{.token = std::move(token)};
  };
  TS_RETURN_IF_ERROR(read().status());
  return std::make_unique<WebServer>(location, read);
}

}  // namespace tensorslice::remote
