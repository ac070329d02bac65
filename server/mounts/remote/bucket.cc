#include <algorithm>
#include <pugixml.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "aws_settings.h"
#include "service.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/percent_coding.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

// A certificate for *.s3.amazonaws.com does not cover a name with dots, and other stores seldom
// have a host for each bucket. Without a region, AWS's global host leads to the bucket's own.
std::string UrlOfBucket(const std::string& name, const std::string& region,
                        const AwsSettings& settings) {
  std::string endpoint = settings.EndpointOf("s3");
  const std::string style = settings.Setting("s3.addressing_style");
  const bool is_of_aws = endpoint.empty();
  if (is_of_aws) {
    const bool has_fips = settings.IsOn("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
    const bool has_ipv6 = settings.IsOn("", "s3.use_dualstack_endpoint") ||
                          settings.IsOn("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint");
    const std::string place = !region.empty()        ? region + '.'
                              : has_fips || has_ipv6 ? "us-east-1."
                                                     : "";
    endpoint = absl::StrCat("https://s3", has_fips ? "-fips." : ".", has_ipv6 ? "dualstack." : "",
                            place, DomainOf(region));
  }
  const size_t host = endpoint.find("://") + 3;
  const bool is_address =
      endpoint[host] == '[' ||
      endpoint.find_first_not_of("0123456789.", host) == endpoint.find_first_of(":/", host);
  const bool fits_host = !is_address && name.find_first_of("_~") == std::string::npos &&
                         name == absl::AsciiStrToLower(name) &&
                         (name.find('.') == std::string::npos || endpoint.starts_with("http:"));
  return fits_host && (style == "virtual" || (is_of_aws && style != "path"))
             ? endpoint.insert(host, name + '.')
             : endpoint + '/' + name;
}

absl::StatusOr<ObjectPage> ParsePage(std::string_view text) {
  pugi::xml_document document;
  const bool is_xml = static_cast<bool>(document.load_buffer(text.data(), text.size()));
  const pugi::xml_node result = document.child("ListBucketResult");
  ObjectPage page;
  const bool has_more = result.child("IsTruncated").text().as_bool();
  if (has_more) page.next_token = result.child_value("NextContinuationToken");
  if (!is_xml || result == nullptr || (has_more && page.next_token.empty()))
    return Error(ErrorReason::kIoError, "its answer is no listing of S3's second version");
  const bool is_encoded = std::string_view(result.child_value("EncodingType")) == "url";
  const auto decode = [is_encoded](const char* key) { return is_encoded ? FormDecoded(key) : key; };
  for (const pugi::xml_node object : result.children("Contents")) {
    page.objects.push_back({decode(object.child_value("Key")),
                            std::max<int64_t>(object.child("Size").text().as_llong(), 0),
                            object.child_value("ETag")});
    absl::ParseTime(absl::RFC3339_full, object.child_value("LastModified"),
                    &page.objects.back().arrived_at, nullptr);
  }
  for (const pugi::xml_node folder : result.children("CommonPrefixes"))
    page.objects.push_back({decode(folder.child_value("Prefix"))});
  return page;
}

class Bucket final : public Service {
 public:
  Bucket(std::string name, AwsSettings settings, const RemoteOptions& options, HttpClient& http)
      : name_(std::move(name)),
        settings_(std::move(settings)),
        pays_(options.pays_for_requests),
        http_(http),
        credentials_([&http, is_anonymous = options.is_anonymous]() -> absl::StatusOr<Secrets> {
          if (is_anonymous) return Secrets();
          TS_ASSIGN_OR_RETURN(const AwsSettings now, AwsSettings::Read());
          return FindAwsSecrets(now, http);
        }),
        region_(settings_.Region()),
        url_(UrlOfBucket(name_, settings_.Region(), settings_)) {}

  absl::StatusOr<HttpRequest> RequestFor(const std::string& key,
                                         const std::string& /*target*/) override {
    constexpr std::string_view kHashOfNoBody =
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    HttpRequest request{.outlasts_outages = true};
    TS_ASSIGN_OR_RETURN(request.secrets, credentials_.Get());
    is_anonymous_ = request.secrets.key_id.empty();
    if (!request.secrets.key_id.empty())
      request.headers.push_back(std::string("x-amz-content-sha256: ").append(kHashOfNoBody));
    if (!request.secrets.token.empty())
      request.headers.push_back("x-amz-security-token: " + request.secrets.token);
    if (pays_) request.headers.emplace_back("x-amz-request-payer: requester");
    const MutexLock lock(mutex_);
    request.url = url_ + '/' + EncodePath(key);
    request.region = region_.empty() ? "us-east-1" : region_;
    return request;
  }

  // Only a region's name is taken from an answer, and never a host.
  bool Learn(const HttpRequest& request, const HttpResponse& response) override {
    const std::string code = FieldOfRefusal(response, "Code");
    if (code == "ExpiredToken" || code == "TokenRefreshRequired")
      return credentials_.Replace(request.secrets.token);
    const std::string region = response.bucket_region.empty() ? FieldOfRefusal(response, "Region")
                                                              : response.bucket_region;
    const auto is_of_a_label = [](char letter) {
      return absl::ascii_isalnum(letter) || letter == '-';
    };
    if ((response.status / 100 != 3 && response.status != 400) || region.empty() ||
        region == request.region || !std::ranges::all_of(region, is_of_a_label))
      return false;
    const MutexLock lock(mutex_);
    region_ = region;
    url_ = UrlOfBucket(name_, region, settings_);
    return true;
  }

  absl::Status ErrorOf(const HttpResponse& response) override {
    const std::string text = DescribeRefusal(response);
    if (response.status == 404)
      return MakeError(text.ends_with("NoSuchKey") ? ErrorReason::kNotFound : ErrorReason::kIoError,
                       text);
    if (response.status != 403 && !absl::StrContains(text, "Token"))
      return MakeError(ErrorReason::kIoError, text);
    credentials_.NoteRefusal();
    const char* hint = is_anonymous_ ? "; the server uses no AWS credentials, and an instance's "
                                       "role takes a credential_process"
                                     : "";
    return Error(ErrorReason::kAccessDenied, "%s%s%s", text, hint,
                 text.ends_with("AccessDenied")
                     ? "; a missing object gives that too without s3:ListBucket, and some buckets "
                       "need --requester-pays"
                     : "");
  }

  // A signature covers the query in the order of its names, and libcurl leaves that to us.
  absl::StatusOr<ObjectPage> List(const std::string& prefix, const std::string& token) override {
    const auto make_request = [&]() -> absl::StatusOr<HttpRequest> {
      TS_ASSIGN_OR_RETURN(HttpRequest request, RequestFor("", ""));
      request.url +=
          absl::StrFormat("?%sdelimiter=%%2F&encoding-type=url&list-type=2&prefix=%s",
                          token.empty() ? "" : "continuation-token=" + PercentEncoded(token) + '&',
                          PercentEncoded(prefix));
      return request;
    };
    TS_ASSIGN_OR_RETURN(const auto response, ServiceCall(*this, http_, make_request).Await());
    return response->is_success() ? ParsePage(response->text()) : ErrorOf(*response);
  }

 private:
  const std::string name_;
  const AwsSettings settings_;
  const bool pays_;
  HttpClient& http_;
  Credentials credentials_;
  std::atomic<bool> is_anonymous_ = false;
  Mutex mutex_;
  std::string region_ ABSL_GUARDED_BY(mutex_);
  std::string url_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> MakeBucket(const std::string& name,
                                                    const AwsSettings& settings,
                                                    const RemoteOptions& options,
                                                    HttpClient& http) {
  const std::string endpoint = settings.EndpointOf("s3");
  if (!endpoint.empty() && !endpoint.starts_with("http://") && !endpoint.starts_with("https://"))
    return Error(ErrorReason::kInvalidName,
                 "AWS_ENDPOINT_URL or endpoint_url must start with https:// or http://");
  return std::make_unique<Bucket>(name, settings, options, http);
}

}  // namespace tensorslice::remote
