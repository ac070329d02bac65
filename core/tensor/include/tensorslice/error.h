// Errors are absl::Status values that also carry a stable reason and, in a batch, a position.
// Programs branch on those; the text is for people and may change.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace tensorslice {

// Each reason has one status code; docs/api.md has the table. New reasons are added at the end.
enum class ErrorReason : uint8_t {
  // The error is not tensorslice's (a broken connection, say), or its reason is a newer release's.
  kUnknown,
  kMalformedMessage,
  kUnsupportedType,
  kInvalidShape,
  kSizeMismatch,
  kIndexSyntax,
  kInvalidIndex,
  kZeroStep,
  kIndexOutOfRange,
  kInvalidRange,
  kInvalidOffset,
  kLimitExceeded,
  kResultTooLarge,
  kOutOfResources,
  kInvalidName,
  kNotFound,
  kNameConflict,
  kLinkOutsideStore,
  kAccessDenied,
  kVersionMismatch,
  kSourceChanged,
  kDamagedFile,
  kAlreadyExists,
  kReadOnly,
  kNotAnUpload,
  kQuotaExceeded,
  kDiskFull,
  kIoError,
  kDeviceError,
  kOverloaded,
  kStalled,
  kUnauthenticated,
  kReadOnlyToken,
  kUnsupportedFormat,
  kMembersDiffer,
};

// Returns the reason as it is spelled on the wire, such as "INDEX_OUT_OF_RANGE".
std::string_view NameOf(ErrorReason reason);

// Returns the reason that NameOf calls `name`, or kUnknown if there is none.
ErrorReason ParseErrorReason(std::string_view name);

struct ErrorDetails {
  ErrorReason reason = ErrorReason::kUnknown;
  std::optional<int64_t> operation;  // Position in its batch of the operation at fault.
  std::optional<int64_t> source;     // Position in its batch of the source at fault.
  std::optional<std::chrono::milliseconds> retry_delay;  // If set, try again after this long.

  // With kIndexOutOfRange: the index at fault, its axis, and its row-major position among its
  // fellows in a list, an array or the starts of windows.
  std::optional<int64_t> index;
  std::optional<int64_t> axis;
  std::optional<int64_t> entry;

  bool operator==(const ErrorDetails&) const = default;
};

// Returns the details that `status` carries. One without any, such as OK, has the reason kUnknown.
ErrorDetails DetailsOf(const absl::Status& status);

// Returns `status` with its details replaced.
absl::Status WithDetails(absl::Status status, const ErrorDetails& details);

// Returns `status` with "`context`: " in front of its text, and the same code and details.
absl::Status WithContext(const absl::Status& status, std::string_view context);

// These return an error with `reason` and the status code that belongs to it.
absl::Status MakeError(ErrorReason reason, const std::string& message);

template <typename... Args>
absl::Status Error(ErrorReason reason, const absl::FormatSpec<Args...>& format,
                   const Args&... args) {
  return MakeError(reason, absl::StrFormat(format, args...));
}

}  // namespace tensorslice
