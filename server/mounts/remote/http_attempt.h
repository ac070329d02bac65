#pragma once

#include <curl/curl.h>

#include <array>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "http.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::remote {

struct HttpSettings {
  absl::Duration timeout;  // For connecting, and for any silence.
  std::string trusted_certificates;
  BufferPool bodies;
};

// One try of a request, as a transfer of libcurl's. It must not move.
class HttpAttempt {
 public:
  struct Outcome {
    absl::StatusOr<HttpResponse> response;
    int max_attempts = 1;        // How many attempts are worth making, if each ends like this one.
    absl::Duration asked_delay;  // The service wants no request for so long.

    // What keeps the response from being the answer.
    enum class Snag : uint8_t { kNone, kUnreachable, kNoSuffixes, kEncoded };
    Snag snag = Snag::kNone;
  };

  // The arguments must outlive the attempt.
  HttpAttempt(const HttpRequest& request, const HttpSettings& settings);

  CURL* handle() const { return handle_.get(); }
  int64_t received_bytes() const { return received_bytes_; }

  Outcome Finish(CURLcode code) &&;

 private:
  // `request` counts the redirects, and -1 is the last.
  std::string HeaderOf(const char* name, int request = -1) const;
  absl::Duration AskedDelay() const;
  Outcome::Snag SnagOfResponse(int64_t length) const;

  // Reads the headers of the last response, and makes room for its body.
  absl::Status BeginBody();
  absl::Status PlaceRange(Portion portion);
  absl::Status PlaceInWholeFile(Portion portion, int64_t length);

  // Returns whether to go on.
  bool Receive(std::span<const std::byte> bytes);

  const HttpRequest& request_;
  const BufferPool& bodies_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
  HttpResponse response_;
  std::optional<absl::Status> body_status_;  // Set once the body has begun.
  int64_t unwanted_bytes_ = 0;               // The bytes that come before the portion.
  int64_t received_bytes_ = 0;
  Outcome::Snag snag_ = Outcome::Snag::kNone;
  bool has_cut_off_ = false;  // Whether Receive ended the transfer, having the whole portion.
};

}  // namespace tensorslice::remote
