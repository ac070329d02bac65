// Assertions on absl::Status and absl::StatusOr.
#pragma once

#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorslice/error.h"

namespace tensorslice::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The value, or an exception that fails the test with the error's text.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// EXPECT_TRUE(IsOk(...)).
template <typename Result>
testing::AssertionResult IsOk(const Result& result) {
  if (result.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << StatusOf(result).ToString();
}

// EXPECT_TRUE(Fails(..., reason, "part of the text")).
template <typename Result>
testing::AssertionResult Fails(const Result& result, ErrorReason reason,
                               std::string_view text = "") {
  const absl::Status status = StatusOf(result);
  if (!status.ok() && DetailsOf(status).reason == reason &&
      std::string(status.message()).find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "wanted " << NameOf(reason) << " with \"" << text << "\", got " << status.ToString();
}

}  // namespace tensorslice::test
