#include "tensorslice/error.h"

#include <algorithm>
#include <array>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"

namespace tensorslice {
namespace {

using Code = absl::StatusCode;
using enum ErrorReason;

struct ReasonTraits {
  ErrorReason reason;
  std::string_view name;
  Code code;
};

constexpr auto kReasons = std::to_array<ReasonTraits>({
    {kUnknown, "UNKNOWN", Code::kUnknown},
    {kMalformedMessage, "MALFORMED_MESSAGE", Code::kInvalidArgument},
    {kUnsupportedType, "UNSUPPORTED_TYPE", Code::kInvalidArgument},
    {kInvalidShape, "INVALID_SHAPE", Code::kInvalidArgument},
    {kSizeMismatch, "SIZE_MISMATCH", Code::kInvalidArgument},
    {kIndexSyntax, "INDEX_SYNTAX", Code::kInvalidArgument},
    {kInvalidIndex, "INVALID_INDEX", Code::kInvalidArgument},
    {kZeroStep, "ZERO_STEP", Code::kInvalidArgument},
    {kIndexOutOfRange, "INDEX_OUT_OF_RANGE", Code::kOutOfRange},
    {kInvalidRange, "INVALID_RANGE", Code::kInvalidArgument},
    {kInvalidOffset, "INVALID_OFFSET", Code::kInvalidArgument},
    {kLimitExceeded, "LIMIT_EXCEEDED", Code::kResourceExhausted},
    {kResultTooLarge, "RESULT_TOO_LARGE", Code::kResourceExhausted},
    {kOutOfResources, "OUT_OF_RESOURCES", Code::kResourceExhausted},
    {kInvalidName, "INVALID_NAME", Code::kInvalidArgument},
    {kNotFound, "NOT_FOUND", Code::kNotFound},
    {kNameConflict, "NAME_CONFLICT", Code::kFailedPrecondition},
    {kLinkOutsideStore, "LINK_OUTSIDE_STORE", Code::kPermissionDenied},
    {kAccessDenied, "ACCESS_DENIED", Code::kPermissionDenied},
    {kVersionMismatch, "VERSION_MISMATCH", Code::kFailedPrecondition},
    {kSourceChanged, "SOURCE_CHANGED", Code::kAborted},
    {kDamagedFile, "DAMAGED_FILE", Code::kDataLoss},
    {kAlreadyExists, "ALREADY_EXISTS", Code::kAlreadyExists},
    {kReadOnly, "READ_ONLY", Code::kPermissionDenied},
    {kNotAnUpload, "NOT_AN_UPLOAD", Code::kPermissionDenied},
    {kQuotaExceeded, "QUOTA_EXCEEDED", Code::kResourceExhausted},
    {kDiskFull, "DISK_FULL", Code::kResourceExhausted},
    {kIoError, "IO_ERROR", Code::kInternal},
    {kDeviceError, "DEVICE_ERROR", Code::kInternal},
    {kOverloaded, "OVERLOADED", Code::kResourceExhausted},
    {kStalled, "STALLED", Code::kDeadlineExceeded},
    {kUnauthenticated, "UNAUTHENTICATED", Code::kUnauthenticated},
    {kReadOnlyToken, "READ_ONLY_TOKEN", Code::kPermissionDenied},
    {kUnsupportedFormat, "UNSUPPORTED_FORMAT", Code::kNotFound},
    {kMembersDiffer, "MEMBERS_DIFFER", Code::kInvalidArgument},
});
static_assert(kReasons.size() == static_cast<size_t>(kReasons.back().reason) + 1 &&
                  std::ranges::is_sorted(kReasons, {}, &ReasonTraits::reason),
              "kReasons is indexed by ErrorReason");

constexpr const char* kReasonKey = "tensorslice/reason";
constexpr const char* kOperationKey = "tensorslice/operation";
constexpr const char* kSourceKey = "tensorslice/source";
constexpr const char* kRetryKey = "tensorslice/retry-ms";
constexpr const char* kIndexKey = "tensorslice/index";
constexpr const char* kAxisKey = "tensorslice/axis";
constexpr const char* kEntryKey = "tensorslice/entry";

std::optional<int64_t> GetNumber(const absl::Status& status, const char* key) {
  const auto payload = status.GetPayload(key);
  int64_t number = 0;
  if (!payload || !absl::SimpleAtoi(std::string(*payload), &number)) return std::nullopt;
  return number;
}

// This takes a string_view, because Cord's constructor from a string is a template that clang 18
// and later cannot link to Debian's Abseil.
void SetText(absl::Status& status, const char* key, std::string_view text) {
  status.SetPayload(key, absl::Cord(absl::string_view(text.data(), text.size())));
}

void SetNumber(absl::Status& status, const char* key, std::optional<int64_t> number) {
  if (number) {
    SetText(status, key, std::to_string(*number));
  } else {
    status.ErasePayload(key);
  }
}

}  // namespace

std::string_view NameOf(ErrorReason reason) { return kReasons[static_cast<size_t>(reason)].name; }

ErrorReason ParseErrorReason(std::string_view name) {
  const auto* found = std::ranges::find(kReasons, name, &ReasonTraits::name);
  return found == kReasons.end() ? kUnknown : found->reason;
}

ErrorDetails DetailsOf(const absl::Status& status) {
  const auto reason = status.GetPayload(kReasonKey);
  return {.reason = reason ? ParseErrorReason(std::string(*reason)) : kUnknown,
          .operation = GetNumber(status, kOperationKey),
          .source = GetNumber(status, kSourceKey),
          .retry_delay = std::optional<std::chrono::milliseconds>(GetNumber(status, kRetryKey)),
          .index = GetNumber(status, kIndexKey),
          .axis = GetNumber(status, kAxisKey),
          .entry = GetNumber(status, kEntryKey)};
}

absl::Status WithDetails(absl::Status status, const ErrorDetails& details) {
  SetText(status, kReasonKey, NameOf(details.reason));
  SetNumber(status, kOperationKey, details.operation);
  SetNumber(status, kSourceKey, details.source);
  const auto& delay = details.retry_delay;
  SetNumber(status, kRetryKey, delay ? std::optional(delay->count()) : std::nullopt);
  SetNumber(status, kIndexKey, details.index);
  SetNumber(status, kAxisKey, details.axis);
  SetNumber(status, kEntryKey, details.entry);
  return status;
}

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return WithDetails({status.code(), absl::StrFormat("%s: %s", context, status.message())},
                     DetailsOf(status));
}

absl::Status MakeError(ErrorReason reason, const std::string& message) {
  return WithDetails({kReasons[static_cast<size_t>(reason)].code, message}, {.reason = reason});
}

}  // namespace tensorslice
