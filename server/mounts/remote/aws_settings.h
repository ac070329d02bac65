// What AWS's variables and files say, read as its own tools do. No metadata service is ever asked.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "credentials.h"
#include "http_client.h"

namespace tensorslice::remote {

// Returns an empty text for an environment variable that is not set.
std::string Variable(const char* name);

class AwsSettings {
 public:
  // Reads the variables, and the chosen profile of the two files.
  static absl::StatusOr<AwsSettings> Read();

  // These are empty unless something sets them. `service` is in upper case.
  std::string Region() const;
  std::string EndpointOf(const std::string& service) const;

  // Takes the first of: keys in variables, a web identity, the profile's keys, and none.
  absl::StatusOr<Secrets> FindSecrets(HttpClient& http) const;

 private:
  // Returns the variable, or else the profile's setting.
  std::string Setting(const char* variable, const std::string& key) const;

  absl::StatusOr<Secrets> AssumeRole(const std::string& token_file, HttpClient& http) const;

  std::map<std::string, std::string> profile_;
};

// Returns the domain of AWS's services in that region.
std::string DomainOf(const std::string& region);

// Returns the status of a response that is no success, with the code in AWS's XML.
std::string DescribeRefusal(const HttpResponse& response);

}  // namespace tensorslice::remote
