// What AWS's variables and files say, read as boto3 does.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "credentials.h"
#include "http_client.h"

namespace tensorslice::remote {

// Returns an empty text for an environment variable that is not set.
std::string Variable(const char* name);

// Every text is empty unless something sets it.
class AwsSettings {
 public:
  // The settings of one section of a file. One that is nested has the key "OUTER.INNER".
  using Section = std::map<std::string, std::string>;

  // Reads the chosen profile of the two files.
  static absl::StatusOr<AwsSettings> Read();

  // Returns the variable, or else the profile's setting.
  std::string Setting(const char* variable, const std::string& key) const;
  std::string Setting(const std::string& key) const { return Setting("", key); }
  bool IsOn(const char* variable, const std::string& key) const;

  // Whether the credentials file, and not only the config file, has the profile's keys.
  bool has_shared_keys() const { return has_shared_keys_; }

  std::string Region() const;
  std::string EndpointOf(const std::string& service) const;  // `service` is in lower case.

 private:
  Section profile_;
  Section services_;
  bool has_shared_keys_ = false;
};

// Takes the first source that boto3 would. An instance's metadata service is never asked, and a
// container's only if a variable names it.
absl::StatusOr<Secrets> FindAwsSecrets(const AwsSettings& settings, HttpClient& http);

// Returns the domain of AWS's services in that region.
std::string DomainOf(const std::string& region);

// Returns a field of the error in AWS's XML.
std::string FieldOfRefusal(const HttpResponse& response, const char* name);

// Returns the status of a response that is no success, with the error's code.
std::string DescribeRefusal(const HttpResponse& response);

}  // namespace tensorslice::remote
