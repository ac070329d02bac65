#include "http_attempt.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

constexpr int64_t kMaxDocumentBytes = int64_t{8} << 20U;
constexpr int64_t kMaxComplaintBytes = 4096;
constexpr int64_t kMaxUnwantedBytes = int64_t{64} << 20U;

absl::Status IgnoresRange() {
  return Error(ErrorReason::kIoError,
               "the server ignores Range, so only the first %s of a file can be read",
               FormatBytes(kMaxUnwantedBytes));
}

bool IsUnreachable(CURLcode code) {
  return code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
         code == CURLE_COULDNT_RESOLVE_PROXY;
}

int AttemptsFor(CURLcode code) {
  if (IsUnreachable(code)) return 4;
  switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
      return 3;
    case CURLE_GOT_NOTHING:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_SSL_CONNECT_ERROR:
      return 8;
    default:
      return 1;
  }
}

}  // namespace

// libcurl sends an Authorization header on to no other host, port or scheme. HTTP/2 would put all
// requests on one connection, and object stores limit the rate of each.
HttpAttempt::HttpAttempt(const HttpRequest& request, const HttpSettings& settings)
    : request_(request), bodies_(settings.bodies) {
  const auto set = [this](CURLoption option, auto value) {
    curl_easy_setopt(handle(), option, value);
  };
  const long seconds = absl::ToInt64Seconds(absl::Ceil(settings.timeout, absl::Seconds(1)));
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, request.url.starts_with("https:") ? "https" : "http,https");
  set(CURLOPT_FOLLOWLOCATION, request.follows_redirects ? 1L : 0L);
  set(CURLOPT_MAXREDIRS, 10L);
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_USERAGENT, "tensorslice/" TENSORSLICE_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1024L);
  set(CURLOPT_LOW_SPEED_TIME, seconds);
  set(CURLOPT_BUFFERSIZE, 128L << 10U);
  set(CURLOPT_ERRORBUFFER, error_text_.data());
  if (!settings.trusted_certificates.empty())
    set(CURLOPT_CAINFO, settings.trusted_certificates.c_str());
  if (!request.form.empty()) set(CURLOPT_POSTFIELDS, request.form.c_str());
  if (request.avoids_proxies) set(CURLOPT_NOPROXY, "*");
  if (request.decodes) set(CURLOPT_ACCEPT_ENCODING, "");
  if (!request.secrets.key_id.empty()) {
    set(CURLOPT_AWS_SIGV4, ("aws:amz:" + request.region + ":s3").c_str());
    set(CURLOPT_USERNAME, request.secrets.key_id.c_str());
    set(CURLOPT_PASSWORD, request.secrets.secret_key.c_str());
  }
  if (const auto& portion = request.portion; portion && !request.decodes) {
    set(CURLOPT_RANGE, (portion->offset < 0 ? std::to_string(portion->offset)
                                            : absl::StrFormat("%d-%d", portion->offset,
                                                              portion->offset + portion->bytes - 1))
                           .c_str());
  }
  for (const std::string& header : request.headers)
    headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
  set(CURLOPT_HTTPHEADER, headers_.get());
  set(CURLOPT_WRITEDATA, this);
  set(
      CURLOPT_WRITEFUNCTION, +[](char* data, size_t /*one*/, size_t bytes, void* self) {
        return static_cast<HttpAttempt*>(self)->Receive(std::as_bytes(std::span(data, bytes)))
                   ? bytes
                   : 0;
      });
}

std::string HttpAttempt::HeaderOf(const char* name, int request) const {
  curl_header* header = nullptr;
  return curl_easy_header(handle(), name, 0, CURLH_HEADER, request, &header) == CURLHE_OK
             ? header->value
             : "";
}

// A hub says on its redirect how many requests are left, as in `"api";r=0;t=55`.
absl::Duration HttpAttempt::AskedDelay() const {
  curl_off_t retry_after = 0;
  curl_easy_getinfo(handle(), CURLINFO_RETRY_AFTER, &retry_after);
  if (retry_after > 0 && !response_.is_success()) return absl::Seconds(retry_after);
  int64_t seconds = 0;
  const std::string limits =
      absl::StrCat(HeaderOf("RateLimit", 0), ";r=", HeaderOf("RateLimit-Remaining", 0),
                   ";t=", HeaderOf("RateLimit-Reset", 0));
  bool is_spent = response_.status == 429;
  for (const auto item : absl::StrSplit(limits, absl::ByAnyChar(";, "))) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(item, '=');
    int64_t number = 0;
    if (!absl::SimpleAtoi(pair.second, &number)) continue;
    if (pair.first == "r" || pair.first == "remaining") is_spent = number == 0;
    if ((pair.first == "t" || pair.first == "reset") && is_spent)
      seconds = std::max<int64_t>(seconds, number);
  }
  constexpr int64_t kLeastUnixTime = 1'000'000'000;  // Some give the moment, and not the wait.
  return seconds < kLeastUnixTime ? absl::Seconds(seconds)
                                  : absl::FromUnixSeconds(seconds) - absl::Now();
}

// A short file is as well taken whole as asked for again.
HttpAttempt::Outcome::Snag HttpAttempt::SnagOfResponse(int64_t length) const {
  constexpr int64_t kBytesOfARoundTrip = 64 << 10;
  constexpr std::array kEncodings = {"gzip", "x-gzip", "deflate", "br", "zstd"};
  if (!request_.portion) return Outcome::Snag::kNone;
  if (response_.is_success() && !request_.decodes &&
      std::ranges::count(kEncodings, absl::AsciiStrToLower(HeaderOf("Content-Encoding"))) > 0)
    return Outcome::Snag::kEncoded;
  const bool is_long = length < 0 || length > request_.portion->bytes + kBytesOfARoundTrip;
  const bool lacks_suffix =
      response_.status == 200 ? is_long : response_.status == 400 || response_.status == 416;
  return request_.portion->offset < 0 && lacks_suffix ? Outcome::Snag::kNoSuffixes
                                                      : Outcome::Snag::kNone;
}

absl::Status HttpAttempt::BeginBody() {
  long status = 0;
  curl_off_t length = -1;
  curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(handle(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
  response_.status = status;
  response_.validator = HeaderOf("ETag");
  if (response_.validator.empty()) response_.validator = HeaderOf("Last-Modified");
  if (const time_t changed = curl_getdate(HeaderOf("Last-Modified").c_str(), nullptr);
      changed >= 0) {
    const time_t now = curl_getdate(HeaderOf("Date").c_str(), nullptr);
    response_.age = (now >= 0 ? absl::FromTimeT(now) : absl::Now()) - absl::FromTimeT(changed);
  }
  response_.bucket_region = HeaderOf("x-amz-bucket-region");
  const char* url = nullptr;
  curl_easy_getinfo(handle(), CURLINFO_EFFECTIVE_URL, &url);
  if (!HeaderOf("Location", 0).empty() && url != nullptr) response_.last_url = url;
  response_.is_decoded = request_.decodes;
  if (request_.decodes) length = -1;
  snag_ = SnagOfResponse(length);
  if (snag_ != Outcome::Snag::kNone)
    return absl::AbortedError("the server's answers contradict each other");
  int64_t room = response_.is_success() ? kMaxDocumentBytes : kMaxComplaintBytes;
  if (response_.is_success() && request_.portion) {
    TS_RETURN_IF_ERROR(status == 206 ? PlaceRange(*request_.portion)
                                     : PlaceInWholeFile(*request_.portion, length));
    room = request_.portion->bytes;
    length = response_.file_bytes < 0
                 ? -1
                 : std::max<int64_t>(response_.file_bytes - response_.offset, 0);
  }
  TS_ASSIGN_OR_RETURN(response_.buffer,
                      bodies_.Acquire(length < 0 ? room : std::min<int64_t>(length, room)));
  return absl::OkStatus();
}

absl::Status HttpAttempt::PlaceRange(Portion portion) {
  const std::string range = HeaderOf("Content-Range");  // It is "bytes FIRST-LAST/SIZE".
  const size_t first = range.find(' ') + 1;
  if (absl::SimpleAtoi(range.substr(first, range.find('-') - first), &response_.offset) &&
      absl::SimpleAtoi(range.substr(range.find('/') + 1), &response_.file_bytes) &&
      response_.file_bytes >= 0 &&
      response_.offset == (portion.offset >= 0
                               ? portion.offset
                               : std::max<int64_t>(response_.file_bytes + portion.offset, 0)))
    return absl::OkStatus();
  return Error(ErrorReason::kIoError, "the server sent the range %s, which was not asked for",
               Quote(range));
}

absl::Status HttpAttempt::PlaceInWholeFile(Portion portion, int64_t length) {
  response_.file_bytes = length;
  unwanted_bytes_ = response_.offset =
      portion.offset >= 0 ? portion.offset : std::max<int64_t>(length + portion.offset, 0);
  return unwanted_bytes_ > kMaxUnwantedBytes ? IgnoresRange() : absl::OkStatus();
}

// A file of unknown size is read to its end, to count it.
bool HttpAttempt::Receive(std::span<const std::byte> bytes) {
  if (!body_status_) body_status_ = BeginBody();
  if (!body_status_->ok()) return false;
  const int64_t skipped =
      std::clamp<int64_t>(unwanted_bytes_ - received_bytes_, 0, std::ssize(bytes));
  received_bytes_ += std::ssize(bytes);
  const std::span<std::byte> room = response_.buffer.bytes.subspan(response_.body_bytes);
  const int64_t kept = std::min(std::ssize(bytes) - skipped, std::ssize(room));
  CopyBytes(bytes.subspan(skipped, kept), room.data());
  response_.body_bytes += kept;
  if (skipped + kept == std::ssize(bytes)) return true;
  if (response_.is_success() && !request_.portion) {
    body_status_ =
        Error(ErrorReason::kIoError, "its answer passes %s", FormatBytes(kMaxDocumentBytes));
  } else if (response_.file_bytes >= 0) {
    has_cut_off_ = true;
  } else if (received_bytes_ > kMaxUnwantedBytes) {
    body_status_ = !request_.decodes ? IgnoresRange()
                                     : Error(ErrorReason::kIoError,
                                             "it is stored with a Content-Encoding, and so can "
                                             "only be read whole, up to %s; store it without one",
                                             FormatBytes(kMaxUnwantedBytes));
  }
  return body_status_->ok() && !has_cut_off_;
}

HttpAttempt::Outcome HttpAttempt::Finish(CURLcode code) && {
  if (code == CURLE_OK && !body_status_) body_status_ = BeginBody();
  if (body_status_ && !body_status_->ok()) return {.response = *body_status_, .snag = snag_};
  if (code != CURLE_OK && !has_cut_off_) {
    const char* text = error_text_[0] != '\0' ? error_text_.data() : curl_easy_strerror(code);
    return {Error(ErrorReason::kIoError, "%s", Escape(text)), AttemptsFor(code),
            absl::ZeroDuration(),
            IsUnreachable(code) ? Outcome::Snag::kUnreachable : Outcome::Snag::kNone};
  }
  if (response_.file_bytes < 0) {
    response_.file_bytes = received_bytes_;
  } else if (response_.is_success() && request_.portion &&
             response_.body_bytes < std::ssize(response_.buffer.bytes)) {
    return {Error(ErrorReason::kIoError, "the server sent fewer bytes than were asked for"),
            AttemptsFor(CURLE_PARTIAL_FILE)};
  }
  const absl::Duration delay = AskedDelay();
  const bool is_passing =
      std::ranges::count(std::array{408, 429, 500, 502, 503, 504}, response_.status) > 0;
  return {std::move(response_), is_passing ? 8 : 1, delay};
}

}  // namespace tensorslice::remote
