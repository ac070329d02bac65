#include "aws_settings.h"

#include <unistd.h>

#include <cstdlib>
#include <pugixml.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "command.h"
#include "io/file.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

using Sections = std::map<std::string, AwsSettings::Section>;

std::string Trimmed(std::string text) {
  absl::StripAsciiWhitespace(&text);
  return text;
}

// What is indented belongs to the setting above it, if that has no value of its own.
absl::StatusOr<Sections> ReadSections(const char* variable, const char* usual_name) {
  std::string path = Variable(variable);
  if (path.empty()) path = std::string("~/.aws/") + usual_name;
  if (path.starts_with("~/")) path.replace(0, 1, Variable("HOME"));
  Sections sections;
  if (access(path.c_str(), F_OK) != 0) return sections;
  TS_ASSIGN_OR_RETURN(const std::string text, io::ReadTextFile(path));
  AwsSettings::Section* section = nullptr;
  std::string outer_key;
  size_t outer_indent = SIZE_MAX;
  for (const std::string& raw : std::vector<std::string>(absl::StrSplit(text, '\n'))) {
    const std::string line = Trimmed(raw);
    const size_t indent = raw.find_first_not_of(" \t");
    const size_t equals = line.find_first_of("=:");
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    if (line.starts_with('[')) {
      section = &sections[Trimmed(line.substr(1, line.find(']') - 1))];
      outer_indent = SIZE_MAX;
    } else if (section != nullptr && equals != std::string::npos) {
      const std::string key = absl::AsciiStrToLower(Trimmed(line.substr(0, equals)));
      const std::string value = Trimmed(line.substr(equals + 1));
      (*section)[indent > outer_indent ? outer_key + key : key] = value;
      if (indent > outer_indent) continue;
      outer_key = key + '.';
      outer_indent = value.empty() ? indent : SIZE_MAX;
    }
  }
  return sections;
}

// Returns the config file's section [KIND NAME], whose name may be in quotes, or null.
const AwsSettings::Section* FindSection(const Sections& config, const std::string& kind,
                                        const std::string& name) {
  const AwsSettings::Section* found = nullptr;
  for (const auto& [title, section] : config) {
    const bool is_default = kind == "profile" && name == "default" && title == name;
    if (is_default || SplitWords(title) == std::vector{kind, name}) found = &section;
  }
  return found;
}

std::string ValueIn(const AwsSettings::Section& section, const std::string& key) {
  const auto found = section.find(key);
  return found != section.end() ? found->second : "";
}

}  // namespace

std::string Variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? Trimmed(value) : "";
}

std::string DomainOf(const std::string& region) {
  return region.starts_with("cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

std::string FieldOfRefusal(const HttpResponse& response, const char* name) {
  pugi::xml_document document;
  document.load_buffer(response.text().data(), response.text().size());
  const pugi::xml_node error = document.child("Error") != nullptr
                                   ? document.child("Error")
                                   : document.first_child().child("Error");
  return error.child_value(name);
}

// The message beside the code may repeat a key's id or a token, so it is left out.
std::string DescribeRefusal(const HttpResponse& response) {
  const std::string code = FieldOfRefusal(response, "Code");
  return absl::StrFormat("HTTP %d%s%s", response.status, code.empty() ? "" : " ",
                         Escape(code, 100));
}

absl::StatusOr<AwsSettings> AwsSettings::Read() {
  const char* variable =
      Variable("AWS_DEFAULT_PROFILE").empty() ? "AWS_PROFILE" : "AWS_DEFAULT_PROFILE";
  const std::string chosen = Variable(variable);
  const std::string name = chosen.empty() ? "default" : chosen;
  TS_ASSIGN_OR_RETURN(const Sections config, ReadSections("AWS_CONFIG_FILE", "config"));
  TS_ASSIGN_OR_RETURN(Sections shared, ReadSections("AWS_SHARED_CREDENTIALS_FILE", "credentials"));
  const Section* configured = FindSection(config, "profile", name);
  if (configured == nullptr && !shared.contains(name) && !chosen.empty()) {
    return Error(ErrorReason::kAccessDenied,
                 "%s is %s, but the credentials file has no such section, and the config file no "
                 "[profile %s]",
                 variable, Quote(chosen), Escape(chosen));
  }
  AwsSettings settings;
  settings.profile_ = std::move(shared[name]);
  settings.has_shared_keys_ = settings.profile_.contains("aws_access_key_id");
  for (const auto& [key, value] : configured != nullptr ? *configured : Section()) {
    const bool is_of_other_keys = settings.has_shared_keys_ && key.starts_with("aws_");
    if (!is_of_other_keys) settings.profile_.emplace(key, value);
  }
  const std::string services = settings.Setting("services");
  if (services.empty()) return settings;
  const Section* endpoints = FindSection(config, "services", services);
  if (endpoints == nullptr)
    return Error(ErrorReason::kAccessDenied,
                 "the AWS profile names [services %s], which the config file lacks",
                 Escape(services));
  settings.services_ = *endpoints;
  return settings;
}

std::string AwsSettings::Setting(const char* variable, const std::string& key) const {
  std::string value = Variable(variable);
  return value.empty() ? ValueIn(profile_, key) : value;
}

bool AwsSettings::IsOn(const char* variable, const std::string& key) const {
  return absl::EqualsIgnoreCase(Setting(variable, key), "true");
}

std::string AwsSettings::Region() const {
  const std::string region = Variable("AWS_REGION");
  return region.empty() ? Setting("AWS_DEFAULT_REGION", "region") : region;
}

std::string AwsSettings::EndpointOf(const std::string& service) const {
  if (IsOn("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls")) return "";
  for (std::string endpoint :
       {Variable(("AWS_ENDPOINT_URL_" + absl::AsciiStrToUpper(service)).c_str()),
        Variable("AWS_ENDPOINT_URL"), ValueIn(services_, service + ".endpoint_url"),
        Setting("endpoint_url")}) {
    if (!endpoint.empty()) return endpoint.erase(endpoint.find_last_not_of('/') + 1);
  }
  return "";
}

}  // namespace tensorslice::remote
