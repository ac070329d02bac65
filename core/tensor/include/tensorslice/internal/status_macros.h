// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <utility>

#include "absl/status/status.h"

#define TS_RETURN_IF_ERROR(expression)                                         \
  do {                                                                         \
    if (absl::Status ts_status = (expression); !ts_status.ok()) [[unlikely]] { \
      return ts_status;                                                        \
    }                                                                          \
  } while (false)

// Assigns the value of a StatusOr to `target`, or returns its error. For example:
// TS_ASSIGN_OR_RETURN(const int64_t size, file.Size());
#define TS_ASSIGN_OR_RETURN(target, ...) \
  TS_ASSIGN_OR_RETURN_VIA(TS_JOIN(ts_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define TS_ASSIGN_OR_RETURN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);                       \
  if (!result.ok()) [[unlikely]] {                   \
    return std::move(result).status();               \
  }                                                  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define TS_JOIN(a, b) TS_JOIN_EXPANDED(a, b)
#define TS_JOIN_EXPANDED(a, b) a##b
