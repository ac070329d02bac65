// The sources of AWS's credentials.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "aws_settings.h"
#include "command.h"
#include "io/file.h"
#include "remote/location.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/percent_coding.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

absl::StatusOr<Secrets> Checked(Secrets secrets, std::string_view origin) {
  if (!secrets.key_id.empty() && !secrets.secret_key.empty() &&
      std::ranges::all_of(secrets.key_id + secrets.token, absl::ascii_isgraph))
    return secrets;
  return Error(ErrorReason::kAccessDenied, "%s must give both a key's id and its secret", origin);
}

// The token is read each time, since Kubernetes replaces it.
absl::StatusOr<Secrets> AssumeRole(const AwsSettings& settings, const std::string& token_file,
                                   HttpClient& http) {
  TS_ASSIGN_OR_RETURN(const std::string token, ReadTokenFile(token_file));
  const std::string session = settings.Setting("AWS_ROLE_SESSION_NAME", "role_session_name");
  HttpRequest request{.url = settings.EndpointOf("sts")};
  const std::string region = settings.Region();
  if (request.url.empty())
    request.url = "https://sts." + (region.empty() ? "" : region + '.') + DomainOf(region);
  request.form = absl::StrFormat(
      "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=%s&RoleSessionName=%s"
      "&WebIdentityToken=%s",
      PercentEncoded(settings.Setting("AWS_ROLE_ARN", "role_arn")),
      PercentEncoded(session.empty() ? "tensorslice" : session), PercentEncoded(token));
  const auto response = http.Start(std::move(request)).Await();
  if (!response.ok()) return WithContext(response.status(), "cannot reach STS");
  if (!(*response)->is_success()) {
    return Error(ErrorReason::kAccessDenied, "STS refuses the web identity in %s: %s",
                 Quote(token_file), DescribeRefusal(**response));
  }
  pugi::xml_document document;
  document.load_buffer((*response)->text().data(), (*response)->text().size());
  const pugi::xml_node given = document.first_element_by_path(
      "AssumeRoleWithWebIdentityResponse/AssumeRoleWithWebIdentityResult/Credentials");
  Secrets secrets{given.child_value("AccessKeyId"), given.child_value("SecretAccessKey"),
                  given.child_value("SessionToken")};
  if (!absl::ParseTime(absl::RFC3339_full, given.child_value("Expiration"), &secrets.expiry,
                       nullptr))
    return Error(ErrorReason::kAccessDenied, "STS has answered without credentials");
  return Checked(std::move(secrets), "STS");
}

// A process and a container's agent answer alike, but for the name of the token.
absl::StatusOr<Secrets> ParseSecrets(std::string_view text, const char* token_key,
                                     std::string_view origin) {
  const auto answer = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto field = [&](const char* key) {
    return answer.contains(key) && answer[key].is_string() ? answer[key].get<std::string>() : "";
  };
  Secrets secrets{field("AccessKeyId"), field("SecretAccessKey"), field(token_key)};
  const std::string expiry = field("Expiration");
  if (!expiry.empty() && !absl::ParseTime(absl::RFC3339_full, expiry, &secrets.expiry, nullptr))
    return Error(ErrorReason::kAccessDenied, "%s gives an Expiration that is no time of RFC 3339",
                 origin);
  return Checked(std::move(secrets), origin);
}

// Without TLS, the token may only go to this machine, or to the agents of ECS and EKS.
bool MayHoldContainerSecrets(const Location& place) {
  const std::string scheme = "http://";
  if (!place.shown_origin.starts_with(scheme)) return place.shown_origin.starts_with("https://");
  std::string host = place.shown_origin.substr(scheme.size());
  if (!host.ends_with(']')) host = host.substr(0, host.rfind(':'));
  constexpr std::array kAgents = {"localhost", "[::1]", "169.254.170.2", "169.254.170.23",
                                  "[fd00:ec2::23]"};
  return std::ranges::count(kAgents, host) > 0 ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

absl::StatusOr<Secrets> AskContainerAgent(const std::string& url, HttpClient& http) {
  constexpr std::string_view kOrigin = "the container's credential agent";
  if (const auto place = Location::Parse(url); !place.ok() || !MayHoldContainerSecrets(*place))
    return Error(ErrorReason::kAccessDenied,
                 "the URL of %s must be https, or lead to loopback or to the agent of ECS or EKS",
                 kOrigin);
  std::string token = Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
  if (const std::string file = Variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"); !file.empty()) {
    TS_ASSIGN_OR_RETURN(token, io::ReadTextFile(file));
    absl::StripAsciiWhitespace(&token);
  }
  if (!std::ranges::all_of(token, absl::ascii_isprint))
    return Error(ErrorReason::kAccessDenied, "the token for %s must be one line", kOrigin);
  HttpRequest request{.url = url, .avoids_proxies = true};
  if (!token.empty()) request.headers.push_back("Authorization: " + token);
  const auto response = http.Start(std::move(request)).Await();
  if (!response.ok())
    return WithContext(response.status(), absl::StrFormat("cannot reach %s", kOrigin));
  if ((*response)->is_success()) return ParseSecrets((*response)->text(), "Token", kOrigin);
  return Error(ErrorReason::kAccessDenied, "%s answers HTTP %d", kOrigin, (*response)->status);
}

absl::Status RefuseSetting(const char* key) {
  return Error(
      ErrorReason::kAccessDenied,
      "the AWS profile has %s, which this server does not follow; choose another profile with "
      "'credential_process = aws configure export-credentials --profile THAT --format process'",
      key);
}

absl::StatusOr<Secrets> FindSecretsOfProfile(const AwsSettings& settings) {
  const auto has = [&](const char* key) { return !settings.Setting(key).empty(); };
  for (const char* key : {"role_arn", "sso_session", "sso_start_url"}) {
    if (has(key)) return RefuseSetting(key);
  }
  if (!settings.has_shared_keys() && has("login_session")) return RefuseSetting("login_session");
  if (!settings.has_shared_keys() && has("credential_process")) {
    const absl::StatusOr<std::string> output = OutputOf(settings.Setting("credential_process"));
    if (absl::IsCancelled(output.status())) return output.status();
    if (output.ok()) return ParseSecrets(*output, "SessionToken", "credential_process");
    return Error(ErrorReason::kAccessDenied, "credential_process: %s", output.status().message());
  }
  if (!has("aws_access_key_id")) return Secrets();
  return Checked(
      {settings.Setting("aws_access_key_id"), settings.Setting("aws_secret_access_key"),
       settings.Setting(has("aws_security_token") ? "aws_security_token" : "aws_session_token")},
      "the AWS profile");
}

}  // namespace

absl::StatusOr<Secrets> FindAwsSecrets(const AwsSettings& settings, HttpClient& http) {
  if (Secrets given{Variable("AWS_ACCESS_KEY_ID"), Variable("AWS_SECRET_ACCESS_KEY"),
                    Variable("AWS_SECURITY_TOKEN")};
      !given.key_id.empty() || !given.secret_key.empty()) {
    if (given.token.empty()) given.token = Variable("AWS_SESSION_TOKEN");
    return Checked(std::move(given), "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  // A profile's role comes first, unless it is that of the profile's own web identity.
  const bool has_other_role =
      !settings.Setting("source_profile").empty() || !settings.Setting("credential_source").empty();
  if (const std::string file =
          settings.Setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
      !file.empty() && !has_other_role)
    return AssumeRole(settings, file, http);
  TS_ASSIGN_OR_RETURN(Secrets of_profile, FindSecretsOfProfile(settings));
  if (!of_profile.key_id.empty()) return of_profile;
  const std::string path = Variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  const std::string url =
      path.empty() ? Variable("AWS_CONTAINER_CREDENTIALS_FULL_URI") : "http://169.254.170.2" + path;
  return url.empty() ? Secrets() : AskContainerAgent(url, http);
}

}  // namespace tensorslice::remote
