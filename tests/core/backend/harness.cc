#include "harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "support/status.h"

namespace tensorslice::test {
namespace {

constexpr int64_t kMaxBufferBytes = int64_t{64} << 20U;
constexpr int64_t kMarginBytes = 128;
constexpr int kPaint = 0xA5;

std::span<std::byte> Carve(const GuardedPages& pages, int64_t bytes, Place place, Random& random) {
  if (place == Place::kLast) return pages.bytes().last(bytes);
  return pages.bytes().subspan(place == Place::kFirst ? 0 : random.Between(1, 64), bytes);
}

}  // namespace

GuardedPages::GuardedPages(int64_t min_bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t size = (min_bytes + page - 1) / page * page;
  void* start =
      mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  mapping_ = {static_cast<std::byte*>(start), size + 2 * page};
  bytes_ = mapping_.subspan(page, size);
  if (mprotect(bytes_.data(), size, PROT_READ | PROT_WRITE) != 0) {
    throw std::system_error(errno, std::generic_category(), "mprotect");
  }
}

GuardedPages::~GuardedPages() { munmap(mapping_.data(), mapping_.size()); }

SliceCase Case(DataType type, const Shape& shape, std::string_view index, AxisOrder order) {
  return {{Must(TensorSpec::Make(type, shape)), order}, Must(ParseIndex(index))};
}

testing::AssertionResult YieldsAt(Place place, const Backend& backend, const Plan& plan,
                                  const Bytes& source, ElementRange range,
                                  std::span<const std::byte> expected, Random& random) {
  static const GuardedPages kSourcePages(kMaxBufferBytes);
  static const GuardedPages kOutPages(kMaxBufferBytes);
  const std::span<std::byte> in = Carve(kSourcePages, std::ssize(source), place, random);
  const std::span<std::byte> out = Carve(kOutPages, std::ssize(expected), place, random);
  const std::span<std::byte> around(std::max(out.data() - kMarginBytes, kOutPages.bytes().data()),
                                    std::min(std::to_address(out.end()) + kMarginBytes,
                                             std::to_address(kOutPages.bytes().end())));
  std::copy(source.begin(), source.end(), in.data());
  std::memset(around.data(), kPaint, around.size());

  // Not a vector, which is slow to fill in an unoptimised build.
  const auto wanted = std::make_unique_for_overwrite<std::byte[]>(around.size());
  std::memcpy(wanted.get(), around.data(), around.size());
  std::copy_n(expected.data(), expected.size(), &wanted[out.data() - around.data()]);

  if (const absl::Status status = plan.Run(backend, in, range, out); !status.ok()) {
    return IsOk(status);
  }
  if (std::memcmp(around.data(), wanted.get(), around.size()) == 0) {
    return testing::AssertionSuccess();
  }
  const auto wrong = std::mismatch(around.begin(), around.end(), wanted.get()).first;
  return testing::AssertionFailure()
         << backend.Describe() << " wrote a wrong byte at " << std::to_address(wrong) - out.data()
         << " of elements " << range.begin << " to " << range.end << " of " << plan.ToString();
}

}  // namespace tensorslice::test
