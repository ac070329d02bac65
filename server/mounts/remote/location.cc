#include "remote/location.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/percent_coding.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

using CurlText = std::unique_ptr<char, decltype([](char* text) { curl_free(text); })>;

absl::StatusOr<Location> ParseBucket(std::string_view rest) {
  const std::string bucket(rest.substr(0, rest.find('/')));
  if (bucket.empty() || PercentEncoded(bucket) != bucket || bucket.starts_with('.'))
    return Error(ErrorReason::kInvalidName, "s3:// must be followed by a bucket's name");
  return Location{.bucket = bucket,
                  .shown_origin = "s3://" + bucket,
                  .path = std::string(rest.substr(std::min(bucket.size() + 1, rest.size())))};
}

absl::StatusOr<Location> ParseHttp(const std::string& text) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (const CURLUcode code =
          curl_url_set(url.get(), CURLUPART_URL, text.c_str(), CURLU_ALLOW_SPACE))
    return Error(ErrorReason::kInvalidName, "the URL is malformed: %s", curl_url_strerror(code));
  const auto take = [&url](CURLUPart part) -> std::string {
    char* found = nullptr;
    curl_url_get(url.get(), part, &found, 0);
    if (part != CURLUPART_URL) curl_url_set(url.get(), part, nullptr, 0);
    return found != nullptr ? CurlText(found).get() : "";
  };
  const std::string path = absl::StrReplaceAll(take(CURLUPART_PATH), {{" ", "%20"}}).substr(1);
  Location location{
      .path = PercentDecoded(path), .query = take(CURLUPART_QUERY), .given_path = path};
  if (!location.query.empty()) location.query.insert(0, "?");
  take(CURLUPART_FRAGMENT);
  location.origin = take(CURLUPART_URL);
  take(CURLUPART_USER);
  take(CURLUPART_PASSWORD);
  location.shown_origin = take(CURLUPART_URL);
  for (std::string* origin : {&location.origin, &location.shown_origin}) origin->pop_back();
  return location;
}

}  // namespace

bool Location::IsUrl(std::string_view text) {
  const size_t end = text.find("://");
  return end != std::string_view::npos && end > 0 &&
         std::ranges::all_of(text.substr(0, end), absl::ascii_isalnum);
}

absl::StatusOr<Location> Location::Parse(std::string_view text) {
  const std::string scheme = absl::AsciiStrToLower(std::string(text.substr(0, text.find("://"))));
  if (scheme == "s3") return ParseBucket(text.substr(std::string_view("s3://").size()));
  if (scheme == "http" || scheme == "https") return ParseHttp(std::string(text));
  return Error(ErrorReason::kInvalidName,
               "%s is none of s3, https and http; for another object store, use s3:// with "
               "AWS_ENDPOINT_URL",
               Quote(scheme));
}

std::string Location::UrlOf(std::string_view key) const {
  std::string url = origin;
  const std::string whole = '/' + std::string(key) + '/';
  size_t matched = 0;
  for (const std::string& part : std::vector<std::string>(absl::StrSplit(given_path, '/'))) {
    const std::string decoded = '/' + PercentDecoded(part) + '/';
    if (whole.compare(matched, decoded.size(), decoded) != 0) break;
    url.append("/").append(part);
    matched += decoded.size() - 1;
  }
  return url + EncodePath(whole.substr(matched, whole.size() - matched - 1)) + query;
}

std::string EncodePath(std::string_view path) {
  return absl::StrReplaceAll(PercentEncoded(path), {{"%2F", "/"}});
}

}  // namespace tensorslice::remote
