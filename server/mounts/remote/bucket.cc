#include <pugixml.hpp>
#include <utility>

#include "absl/strings/str_replace.h"
#include "aws_settings.h"
#include "service.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

// A certificate for *.s3.amazonaws.com does not cover a name with dots, and other stores seldom
// have a host for each bucket. Without a region, AWS's global host leads to the bucket's own.
std::string UrlOfBucket(const std::string& name, const AwsSettings& settings) {
  if (const std::string endpoint = settings.EndpointOf("S3"); !endpoint.empty())
    return endpoint + '/' + name;
  const std::string region = settings.Region();
  const std::string host = "s3." + (region.empty() ? "" : region + '.') + DomainOf(region);
  return name.find('.') == std::string::npos ? "https://" + name + '.' + host
                                             : "https://" + host + '/' + name;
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
  // Keys are encoded as in a form, with '+' for a space.
  const bool is_encoded = std::string_view(result.child_value("EncodingType")) == "url";
  const auto decode = [is_encoded](const char* key) {
    return is_encoded ? DecodeFromUrl(absl::StrReplaceAll(key, {{"+", " "}})) : key;
  };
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
  Bucket(const std::string& name, const AwsSettings& settings, HttpClient& http)
      : url_(UrlOfBucket(name, settings)),
        region_(settings.Region().empty() ? "us-east-1" : settings.Region()),
        http_(http),
        credentials_([&http]() -> absl::StatusOr<Secrets> {
          TS_ASSIGN_OR_RETURN(const AwsSettings now, AwsSettings::Read());
          return now.FindSecrets(http);
        }) {}

  absl::StatusOr<HttpRequest> RequestFor(const std::string& key) override {
    constexpr std::string_view kHashOfNoBody =
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    TS_ASSIGN_OR_RETURN(Secrets secrets, credentials_.Get());
    HttpRequest request{.url = url_ + '/' + EncodePath(key)};
    is_anonymous_ = secrets.key_id.empty();
    if (secrets.key_id.empty()) return request;
    request.region = region_;
    request.key_id = std::move(secrets.key_id);
    request.secret_key = std::move(secrets.secret_key);
    request.headers.push_back(std::string("x-amz-content-sha256: ").append(kHashOfNoBody));
    if (!secrets.token.empty()) request.headers.push_back("x-amz-security-token: " + secrets.token);
    return request;
  }

  absl::Status ErrorOf(const HttpResponse& response) override {
    const std::string text = DescribeRefusal(response);
    if (response.status == 404)
      return MakeError(text.ends_with("NoSuchKey") ? ErrorReason::kNotFound : ErrorReason::kIoError,
                       text);
    if (!response.bucket_region.empty() && response.bucket_region != region_ &&
        (response.status / 100 == 3 || response.status == 400)) {
      return Error(ErrorReason::kIoError, "%s; set AWS_REGION to %s", text,
                   Quote(response.bucket_region));
    }
    if (response.status != 403 && !text.ends_with("Token"))
      return MakeError(ErrorReason::kIoError, text);
    credentials_.NoteRefusal();
    return Error(ErrorReason::kAccessDenied, "%s%s%s", text,
                 is_anonymous_ ? "; the server has found no AWS credentials" : "",
                 text.ends_with("AccessDenied")
                     ? "; without s3:ListBucket, a missing object gives that too"
                     : "");
  }

  // A signature covers the query in the order of its names, and libcurl leaves that to us.
  absl::StatusOr<ObjectPage> List(const std::string& prefix, const std::string& token) override {
    TS_ASSIGN_OR_RETURN(HttpRequest request, RequestFor(""));
    request.url +=
        absl::StrFormat("?%sdelimiter=%%2F&encoding-type=url&list-type=2&prefix=%s",
                        token.empty() ? "" : "continuation-token=" + EncodeForUrl(token) + '&',
                        EncodeForUrl(prefix));
    TS_ASSIGN_OR_RETURN(const auto response, http_.Start(std::move(request)).Await());
    return response->is_success() ? ParsePage(response->text()) : ErrorOf(*response);
  }

 private:
  const std::string url_;
  const std::string region_;
  HttpClient& http_;
  Credentials credentials_;
  std::atomic<bool> is_anonymous_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> MakeBucket(const std::string& name, HttpClient& http) {
  TS_ASSIGN_OR_RETURN(const AwsSettings settings, AwsSettings::Read());
  const std::string endpoint = settings.EndpointOf("S3");
  if (!endpoint.empty() && !endpoint.starts_with("http://") && !endpoint.starts_with("https://"))
    return Error(ErrorReason::kInvalidName, "AWS_ENDPOINT_URL must start with https:// or http://");
  return std::make_unique<Bucket>(name, settings, http);
}

}  // namespace tensorslice::remote
