#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensorslice::remote {

// Where the operator has said that files lie.
struct Location {
  // Whether `text` starts with a scheme, and so is no path.
  static bool IsUrl(std::string_view text);

  // Takes s3://BUCKET/PREFIX, whose prefix is as typed, or a URL of HTTP.
  static absl::StatusOr<Location> Parse(std::string_view text);

  // Returns the location for messages, without a password or a query, which may be secrets.
  std::string Describe() const { return shown_origin + '/' + path; }

  // Returns the URL of a decoded path at a web server, spelled as the operator has as far as it
  // can.
  std::string UrlOf(std::string_view key) const;

  std::string bucket;  // Empty for a web server.
  std::string origin;  // A web server's URL, up to its path.
  std::string shown_origin;
  std::string path;             // Decoded, and with no '/' in front.
  std::string query;            // Empty, or starts with '?'. Every request carries the query.
  std::string given_path = {};  // As `path` was at first, but not decoded.
};

// Like PercentEncoded, but leaves '/'.
std::string EncodePath(std::string_view path);

}  // namespace tensorslice::remote
