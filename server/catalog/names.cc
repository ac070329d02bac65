#include "catalog/names.h"

#include <climits>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "format/upload.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

absl::Status CheckName(std::string_view name) {
  if (name.empty()) return Error(ErrorReason::kInvalidName, "the name is empty");
  if (name.size() > kMaxNameBytes) {
    return Error(ErrorReason::kLimitExceeded, "the name %s is longer than the limit of %d bytes",
                 Quote(name), kMaxNameBytes);
  }
  if (!IsUtf8(name)) {
    return Error(ErrorReason::kInvalidName, "the name %s is not UTF-8", Quote(name));
  }
  return absl::OkStatus();
}

std::string SeriesOf(std::string_view name) {
  std::string series;
  for (size_t i = 0; i < name.size(); ++i) {
    if (!absl::ascii_isdigit(name[i])) {
      series += name[i];
    } else if (i == 0 || !absl::ascii_isdigit(name[i - 1])) {
      series += '#';
    }
  }
  return series;
}

std::optional<std::string> FolderAbove(std::string_view name, int levels) {
  for (; levels > 1; --levels) {
    if (name.find('/') == std::string_view::npos) return std::nullopt;
    name = name.substr(0, name.rfind('/'));
  }
  return std::string(name.substr(0, name.rfind('/') + 1));
}

absl::Status CheckUploadName(std::string_view name) {
  TS_RETURN_IF_ERROR(CheckName(name));
  const auto refuse = [&](std::string_view why) {
    return Error(ErrorReason::kInvalidName, "%s cannot be an upload's name: %s", Quote(name), why);
  };
  if (Escape(name) != name) return refuse("it has a control character");
  const std::vector<std::string> parts = absl::StrSplit(std::string(name), '/');
  for (const std::string& part : parts) {
    if (part.empty()) return refuse("it starts or ends with '/', or has two in a row");
    if (part.starts_with('.')) return refuse("a part of it starts with '.'");
    const size_t limit = NAME_MAX - (&part == &parts.back() ? format::kUploadSuffix.size() : 0);
    if (part.size() > limit) {
      return refuse(absl::StrFormat("a part has %d bytes; the limit is %d", part.size(), limit));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
