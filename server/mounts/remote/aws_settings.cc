#include "aws_settings.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <pugixml.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "io/file.h"
#include "remote/location.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

std::string Trimmed(std::string text) {
  absl::StripAsciiWhitespace(&text);
  return text;
}

// Adds the settings of one section, and returns whether the file has that. What is indented belongs
// to the setting above it.
absl::StatusOr<bool> ReadSection(const char* variable, const char* usual_name,
                                 const std::string& wanted,
                                 std::map<std::string, std::string>& settings) {
  std::string path = Variable(variable);
  if (path.empty()) path = std::string("~/.aws/") + usual_name;
  if (path.starts_with("~/")) path.replace(0, 1, Variable("HOME"));
  if (access(path.c_str(), F_OK) != 0) return false;
  TS_ASSIGN_OR_RETURN(const std::string text, io::ReadTextFile(path));
  bool was_found = false;
  bool is_wanted = false;
  size_t outer_indent = SIZE_MAX;
  for (const std::string& raw : std::vector<std::string>(absl::StrSplit(text, '\n'))) {
    const std::string line = Trimmed(raw);
    const size_t indent = raw.find_first_not_of(" \t");
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    if (line.starts_with('[')) {
      std::string name = Trimmed(line.substr(1, line.find(']') - 1));
      if (name.starts_with("profile ")) name = Trimmed(name.substr(name.find(' ')));
      was_found |= is_wanted = name == wanted;
      outer_indent = SIZE_MAX;
    } else if (const size_t equals = line.find_first_of("=:");
               is_wanted && equals != std::string::npos && indent <= outer_indent) {
      const std::string value = Trimmed(line.substr(equals + 1));
      settings[absl::AsciiStrToLower(Trimmed(line.substr(0, equals)))] = value;
      outer_indent = value.empty() ? indent : SIZE_MAX;
    }
  }
  return was_found;
}

absl::StatusOr<Secrets> Checked(Secrets secrets, std::string_view origin) {
  if (!secrets.key_id.empty() && !secrets.secret_key.empty() &&
      std::ranges::all_of(secrets.key_id + secrets.token, absl::ascii_isgraph))
    return secrets;
  return Error(ErrorReason::kAccessDenied, "%s must give both a key's id and its secret", origin);
}

}  // namespace

std::string Variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? Trimmed(value) : "";
}

std::string DomainOf(const std::string& region) {
  return region.starts_with("cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

// The message beside the code may repeat a key's id or a token, so it is left out.
std::string DescribeRefusal(const HttpResponse& response) {
  pugi::xml_document document;
  document.load_buffer(response.text().data(), response.text().size());
  const pugi::xml_node error = document.child("Error") != nullptr
                                   ? document.child("Error")
                                   : document.first_child().child("Error");
  const std::string_view code = error.child_value("Code");
  return absl::StrFormat("HTTP %d%s%s", response.status, code.empty() ? "" : " ",
                         Escape(code, 100));
}

absl::StatusOr<AwsSettings> AwsSettings::Read() {
  const std::string chosen = Variable("AWS_PROFILE");
  const std::string name = chosen.empty() ? "default" : chosen;
  AwsSettings settings;
  TS_ASSIGN_OR_RETURN(const bool is_configured,
                      ReadSection("AWS_CONFIG_FILE", "config", name, settings.profile_));
  TS_ASSIGN_OR_RETURN(const bool has_keys, ReadSection("AWS_SHARED_CREDENTIALS_FILE", "credentials",
                                                       name, settings.profile_));
  if (is_configured || has_keys || chosen.empty()) return settings;
  return Error(ErrorReason::kAccessDenied,
               "AWS_PROFILE is %s, which is in neither the credentials file nor the config file",
               Quote(chosen));
}

std::string AwsSettings::Setting(const char* variable, const std::string& key) const {
  if (std::string value = Variable(variable); !value.empty()) return value;
  const auto found = profile_.find(key);
  return found != profile_.end() ? found->second : "";
}

std::string AwsSettings::Region() const {
  const std::string region = Variable("AWS_REGION");
  return region.empty() ? Setting("AWS_DEFAULT_REGION", "region") : region;
}

std::string AwsSettings::EndpointOf(const std::string& service) const {
  std::string endpoint = Variable(("AWS_ENDPOINT_URL_" + service).c_str());
  if (endpoint.empty()) endpoint = Setting("AWS_ENDPOINT_URL", "endpoint_url");
  return endpoint.erase(endpoint.find_last_not_of('/') + 1);
}

absl::StatusOr<Secrets> AwsSettings::FindSecrets(HttpClient& http) const {
  if (Secrets given{Variable("AWS_ACCESS_KEY_ID"), Variable("AWS_SECRET_ACCESS_KEY"),
                    Variable("AWS_SESSION_TOKEN")};
      !given.key_id.empty() || !given.secret_key.empty())
    return Checked(std::move(given), "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  if (const std::string file = Setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
      !file.empty())
    return AssumeRole(file, http);
  for (const char* key : {"role_arn", "sso_session", "sso_start_url", "credential_process"}) {
    if (!profile_.contains(key)) continue;
    return Error(ErrorReason::kAccessDenied,
                 "the AWS profile has %s, which this server does not follow; 'aws configure "
                 "export-credentials' turns that into keys",
                 key);
  }
  if (!profile_.contains("aws_access_key_id")) return Secrets();
  return Checked({Setting("", "aws_access_key_id"), Setting("", "aws_secret_access_key"),
                  Setting("", "aws_session_token")},
                 "the AWS profile");
}

// The token is read each time, since Kubernetes replaces it.
absl::StatusOr<Secrets> AwsSettings::AssumeRole(const std::string& token_file,
                                                HttpClient& http) const {
  TS_ASSIGN_OR_RETURN(const std::string token, ReadTokenFile(token_file));
  const std::string session = Setting("AWS_ROLE_SESSION_NAME", "role_session_name");
  HttpRequest request{.url = EndpointOf("STS")};
  if (request.url.empty())
    request.url = "https://sts." + (Region().empty() ? "" : Region() + '.') + DomainOf(Region());
  request.form = absl::StrFormat(
      "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=%s&RoleSessionName=%s"
      "&WebIdentityToken=%s",
      EncodeForUrl(Setting("AWS_ROLE_ARN", "role_arn")),
      EncodeForUrl(session.empty() ? "tensorslice" : session), EncodeForUrl(token));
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

}  // namespace tensorslice::remote
