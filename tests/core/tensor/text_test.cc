// Errors, and the text that goes into them.
#include "tensorslice/internal/text.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <string>

#include "tensorslice/error.h"
#include "tensorslice/internal/percent_coding.h"

namespace tensorslice::test {
namespace {

using enum ErrorReason;

TEST(Errors, HaveTheCodeOfTheirReason) {
  EXPECT_TRUE(absl::IsOutOfRange(MakeError(kIndexOutOfRange, "")));
  EXPECT_TRUE(absl::IsNotFound(MakeError(kNotFound, "")));
  EXPECT_TRUE(absl::IsFailedPrecondition(MakeError(kVersionMismatch, "")));
  EXPECT_TRUE(absl::IsDataLoss(MakeError(kDamagedFile, "")));
  EXPECT_TRUE(absl::IsResourceExhausted(MakeError(kLimitExceeded, "")));
  EXPECT_TRUE(absl::IsInvalidArgument(MakeError(kZeroStep, "")));
}

TEST(Errors, HaveReasonsThatSurviveAsNames) {
  for (int i = 0; i <= static_cast<int>(kIoError); ++i) {
    const auto reason = static_cast<ErrorReason>(i);
    EXPECT_EQ(ParseErrorReason(NameOf(reason)), reason);
  }
  EXPECT_EQ(ParseErrorReason("FROM_A_NEWER_RELEASE"), kUnknown);
  EXPECT_EQ(DetailsOf(absl::UnavailableError("foreign")), ErrorDetails{});
}

TEST(Errors, KeepTheirDetailsWhenGivenContext) {
  const ErrorDetails details{.reason = kZeroStep, .operation = 7, .source = 0};
  const absl::Status status =
      WithContext(WithDetails(Error(kZeroStep, "axis %d", 2), details), "a");
  EXPECT_EQ(status.message(), "a: axis 2");
  EXPECT_TRUE(absl::IsInvalidArgument(status));
  EXPECT_EQ(DetailsOf(status), details);
  EXPECT_EQ(DetailsOf(WithDetails(status, {kNotFound})), ErrorDetails{kNotFound});
  EXPECT_TRUE(WithContext(absl::OkStatus(), "a").ok());
}

TEST(IsUtf8, RefusesEveryKindOfMalformedSequence) {
  EXPECT_TRUE(IsUtf8("aé€\U0010FFFF"));
  for (const char* text : {"\x80", "\xC3", "\xC3(", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80",
                           "\xF4\x90\x80\x80", "\xF8\x88\x80\x80\x80", "\xFF"}) {
    EXPECT_FALSE(IsUtf8(text)) << Escape(text);
  }
}

TEST(Escape, KeepsTextAndSpellsOutTheRest) {
  EXPECT_EQ(Escape("café 1"), "café 1");
  EXPECT_EQ(Escape("a\nb\x1B[2J\x7F\xFF"), R"(a\x0ab\x1b[2J\x7f\xff)");
  EXPECT_EQ(Escape("\xC2\x9B"), R"(\xc2\x9b)");
  EXPECT_EQ(Escape("ééé", 3), "éé...");
  EXPECT_EQ(Quote(std::string(1000, 'x')), "'" + std::string(200, 'x') + "...'");
}

TEST(Escape, TurnsAnyBytesIntoOneLineOfUtf8) {
  std::mt19937 random(1);
  for (int i = 0; i < 5000; ++i) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string escaped = Escape(bytes, random() % 40);
    ASSERT_TRUE(IsUtf8(escaped));
    ASSERT_EQ(escaped.find_first_of(std::string("\0\n\r\x1B", 4)), std::string::npos);
  }
}

TEST(PercentCoding, EscapesAllButUnreservedBytes) {
  const std::string plain("aZ9-._~ /+%\0\xC3\xA9", 14);
  EXPECT_EQ(PercentEncoded(plain), "aZ9-._~%20%2F%2B%25%00%C3%A9");
  EXPECT_EQ(PercentDecoded(PercentEncoded(plain)), plain);
}

TEST(PercentCoding, LeavesWhatIsNoEscape) {
  EXPECT_EQ(PercentDecoded("%2f%%41%4g%-1%+1%2541%4"), "/%A%4g%-1%+1%41%4");
  EXPECT_EQ(FormDecoded("a+b%2B"), "a b+");
}

TEST(FormatBytes, PicksABinaryUnit) {
  EXPECT_EQ(FormatBytes(1), "1 byte");
  EXPECT_EQ(FormatBytes(1023), "1023 bytes");
  EXPECT_EQ(FormatBytes(1024), "1.0 KiB");
  EXPECT_EQ(FormatBytes((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(FormatBytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(FormatBytes(std::numeric_limits<int64_t>::max()), "8.0 EiB");
}

}  // namespace
}  // namespace tensorslice::test
