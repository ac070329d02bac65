#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <vector>

#include "core/io/scratch.h"
#include "io/file.h"
#include "io/mapping.h"
#include "support/status.h"

namespace tensorslice::io {
namespace {

using enum ErrorReason;
using test::BytesOf;
using test::Fails;
using test::IsOk;
using test::Must;
using test::Scratch;

constexpr int64_t kSize = 256 << 10;  // Several pages of any size.

File Filled(const Scratch& scratch, const std::string& name, char fill) {
  return Must(File::Open(scratch.Write(name, std::string(kSize, fill)), O_RDWR));
}

char Touch(const void* address) { return *static_cast<const volatile char*>(address); }

TEST(File, ReadsWhatWasWrittenPastFourGibibytes) {
  const Scratch scratch;
  const File file = Must(File::Open(scratch / "a", O_RDWR | O_CREAT));
  constexpr int64_t kOffset = int64_t{5} << 30U;
  ASSERT_TRUE(IsOk(file.WriteAt(kOffset, BytesOf("hello"))));
  std::string text(4, ' ');
  ASSERT_TRUE(IsOk(file.ReadAt(kOffset + 1, std::as_writable_bytes(std::span(text)))));
  EXPECT_EQ(text, "ello");
  EXPECT_TRUE(Fails(file.ReadAt(kOffset + 2, std::as_writable_bytes(std::span(text))),
                    kSourceChanged, "truncated"));
}

TEST(File, ClosesItsDescriptorOnce) {
  const Scratch scratch;
  File first = Filled(scratch, "a", 'a');
  const int descriptor = first.descriptor();
  File second = std::move(first);
  EXPECT_EQ(fcntl(descriptor, F_GETFD), FD_CLOEXEC);
  second = Filled(scratch, "b", 'b');
  EXPECT_EQ(fcntl(descriptor, F_GETFD), -1);
}

TEST(File, ErrorsNameTheFileAndTheCause) {
  const Scratch scratch;
  EXPECT_TRUE(Fails(File::Open(scratch / "no\nne", O_RDONLY), kNotFound, "no\\x0ane': No such"));
  EXPECT_TRUE(Fails(Must(File::Open("/dev/full", O_WRONLY)).WriteAt(0, BytesOf("x")), kDiskFull));
  EXPECT_TRUE(Fails(ErrnoError(EDQUOT, "write", "a"), kDiskFull));
  EXPECT_TRUE(Fails(ErrnoError(EMFILE, "open", "a"), kOutOfResources));
  EXPECT_TRUE(Fails(ErrnoError(EACCES, "open", "a"), kAccessDenied));
  EXPECT_TRUE(Fails(ErrnoError(EIO, "read", "a"), kIoError));
}

TEST(File, ReserveGrowsAndRefusesWhatCannotFit) {
  const Scratch scratch;
  const File file = Filled(scratch, "a", 'a');
  ASSERT_TRUE(IsOk(file.Reserve(2 * kSize)));
  EXPECT_TRUE(Fails(file.Reserve(INT64_MAX), kDiskFull));

  rlimit saved{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &saved), 0);
  const rlimit small{3 * kSize, saved.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const absl::Status over_limit = file.Reserve(4 * kSize);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &saved), 0);
  EXPECT_TRUE(Fails(over_limit, kDiskFull, "too large"));
  EXPECT_EQ(Must(file.Stat()).st_size, 2 * kSize);
}

TEST(Mapping, TruncationMarksOnlyThatMapping) {
  const Scratch scratch;
  const File file = Filled(scratch, "a", 'a');
  auto cut = Must(Mapping::Make(file, kSize));
  const auto whole = Must(Mapping::Make(Filled(scratch, "b", 'b'), kSize));
  EXPECT_EQ(Touch(&cut->bytes().back()), 'a');
  EXPECT_FALSE(cut->faulted());

  ASSERT_EQ(ftruncate(file.descriptor(), 1), 0);
  EXPECT_EQ(Touch(&cut->bytes().back()), 0);
  EXPECT_TRUE(cut->faulted());
  EXPECT_EQ(Touch(&whole->bytes().back()), 'b');
  EXPECT_FALSE(whole->faulted());

  cut.reset();
  EXPECT_FALSE(Must(Mapping::Make(file, 1))->faulted()) << "the mark outlived its mapping";
}

TEST(Mapping, NoThreadSeesZerosWithoutTheMark) {
  const Scratch scratch;
  const File other = Filled(scratch, "b", 'b');
  for (int round = 0; round < 20; ++round) {
    const File file = Filled(scratch, "a", 'a');
    const auto mapping = Must(Mapping::Make(file, kSize));
    std::vector<std::jthread> readers(3);
    for (std::jthread& reader : readers) {
      reader = std::jthread([&] {
        while (Touch(&mapping->bytes().back()) == 'a') {
          EXPECT_TRUE(IsOk(Mapping::Make(other, kSize)));  // The registry changes meanwhile.
        }
        EXPECT_TRUE(mapping->faulted());
      });
    }
    EXPECT_EQ(ftruncate(file.descriptor(), 0), 0);
  }
}

// Installs `handler`, makes a guarded mapping, and then faults in one that is not.
void FaultElsewhere(void (*handler)(int)) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(SIGBUS, handler);
  const File file(memfd_create("empty", 0), "empty");
  const auto guarded = Must(Mapping::Make(file, kSize));
  Touch(mmap(nullptr, kSize, PROT_READ, MAP_SHARED, file.descriptor(), 0));
}

TEST(MappingDeathTest, ForeignFaultsGoToThePreviousHandler) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A fresh process, with no handler yet.
  EXPECT_EXIT(FaultElsewhere([](int) { _exit(42); }), testing::ExitedWithCode(42), "");
  EXPECT_EXIT(FaultElsewhere(SIG_DFL), testing::KilledBySignal(SIGBUS), "");
}

}  // namespace
}  // namespace tensorslice::io
