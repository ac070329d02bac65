// The parts of HTTP's requests and replies.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorslice::server {

// What a request asks for, with its escapes undone.
struct HttpTarget {
  // Fails if a parameter is repeated.
  static absl::StatusOr<HttpTarget> Parse(std::string_view text);

  std::string path;
  std::map<std::string, std::string> parameters;
};

struct HttpHead {
  void Add(std::string name, std::string value) {
    headers.emplace_back(std::move(name), std::move(value));
  }

  int status = 200;
  std::vector<std::pair<std::string, std::string>> headers = {};
  std::optional<int64_t> body_bytes = {};  // With no value, the body goes in chunks.
};

struct HttpReply {
  static HttpReply Of(std::string content_type, std::string body, int status = 200);

  // Returns the error as JSON, by default with the status that suits its code.
  static HttpReply OfError(const absl::Status& error, std::optional<int> status = {});

  HttpHead head;
  std::string body;
};

}  // namespace tensorslice::server
