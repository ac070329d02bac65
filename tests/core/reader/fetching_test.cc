// What the reader asks of a file across a network, and when.
#include <gmock/gmock.h>

#include <memory>
#include <string>
#include <vector>

#include "budget/stop_scope.h"
#include "reader/reader.h"
#include "support/memory_blob.h"
#include "support/status.h"
#include "tensorslice/cpu_backend.h"

namespace tensorslice {
namespace {

using test::IsOk;
using test::Must;

constexpr int64_t kRows = 64;
constexpr int64_t kRowBytes = 128 << 10;

char ByteAt(int64_t row, int64_t column) { return static_cast<char>((row * 37 + column) % 251); }

struct Network {
  std::vector<ByteRange> requests;
  size_t started_before_any_wait = 0;
  std::function<absl::Status(size_t request)> on_wait = [](size_t) { return absl::OkStatus(); };
};

class FarBlob final : public test::MemoryBlob {
 public:
  FarBlob(Network& network, const std::string& name)
      : MemoryBlob(Rows(), name), network_(network) {}

  bool is_far() const override { return true; }

  PendingPointer<FetchedBytes> StartFetch(ByteRange range) const override {
    network_.requests.push_back(range);
    return Deferred<FetchedBytes>(
        /*is_quick=*/false,
        [this, range, number = network_.requests.size() - 1]() -> absl::StatusOr<FetchedBytes> {
          if (network_.started_before_any_wait == 0)
            network_.started_before_any_wait = network_.requests.size();
          TS_RETURN_IF_ERROR(network_.on_wait(number));
          return Blob::StartFetch(range)->Await();
        });
  }

 private:
  static const std::string& Rows() {
    static const std::string kBytes = [] {
      std::string bytes(kRows * kRowBytes, 0);
      for (int64_t i = 0; i < std::ssize(bytes); ++i)
        bytes[i] = ByteAt(i / kRowBytes, i % kRowBytes);
      return bytes;
    }();
    return kBytes;
  }

  Network& network_;
};

// Each row is a chunk with no codec, where a flat array would have it. The last was never written.
class RowIndex final : public format::ChunkIndex {
 public:
  absl::StatusOr<std::vector<std::optional<format::ChunkPlace>>> Locate(
      const Blob& /*file*/, std::span<const format::ChunkPosition> chunks,
      Cache& /*cache*/) const override {
    std::vector<std::optional<format::ChunkPlace>> places(chunks.size());
    for (size_t i = 0; i < chunks.size(); ++i) {
      if (chunks[i][0] < kRows - 1)
        places[i] = {ByteRange{0, kRowBytes}.ShiftedBy(chunks[i][0] * kRowBytes)};
    }
    return places;
  }
};

class Fetching : public testing::TestWithParam<bool> {
 protected:
  struct Wanted {
    SourcePointer source;
    std::vector<int64_t> rows;
    int64_t columns = 10;
  };

  static bool is_chunked() { return GetParam(); }

  SourcePointer Open(const std::string& name = "file") {
    format::StoredTensor tensor{{Must(TensorSpec::Make(DataType::kUint8, {kRows, kRowBytes}))}};
    if (is_chunked()) {
      tensor.chunking = std::make_shared<format::Chunking>(
          format::Chunking{.shape = {1, kRowBytes},
                           .byte_strides = {kRowBytes, 1},
                           .bytes = kRowBytes,
                           .widest_bytes = kRowBytes,
                           .fill = "?",
                           .index = std::make_shared<RowIndex>()});
    }
    return Must(Source::Open({std::make_shared<FarBlob>(network_, name), tensor},
                             absl::InfinitePast(), &caches_));
  }

  // Reads all at once. What succeeds must be right, and whatever happens no memory stays lent.
  absl::Status ReadRows(const std::vector<Wanted>& all) {
    std::deque<Plan> plans;
    std::deque<std::string> outs;
    std::vector<ReadPart> parts;
    std::string expected;
    for (const auto& [source, rows, columns] : all) {
      const Layout& layout = source->layout();
      const Steps steps = {IndexStep::Of({IndexList(rows), Slice{0, columns}})};
      const Plan& plan = plans.emplace_back(Must(Plan::FromSteps(steps, layout)));
      std::string& out = outs.emplace_back(plan.result().byte_count(), '\0');
      parts.push_back(
          {source.get(), &plan, {0, std::ssize(out)}, std::as_writable_bytes(std::span(out))});
      for (const int64_t row : rows) {
        for (int64_t i = 0; i < columns; ++i)
          expected += is_chunked() && row == kRows - 1 ? '?' : ByteAt(row, i);
      }
    }
    const auto ticket = admission_->Issue();
    const Workers alone;
    const CpuBackend backend({.min_task_bytes = int64_t{1} << 40U});
    absl::Status status = Read(parts, {backend, *ticket, alone, alone}).status;
    EXPECT_EQ(admission_->usage().memory_bytes, admission_->usage().cached_bytes);
    std::string result;
    for (const std::string& out : outs) result += out;
    EXPECT_TRUE(!status.ok() || result == expected);
    return status;
  }

  Network network_;
  const std::shared_ptr<Admission> admission_ =
      std::make_shared<Admission>(AdmissionLimits{256 << 20});
  Caches caches_{admission_, 32 << 20};
};

INSTANTIATE_TEST_SUITE_P(, Fetching, testing::Bool(),
                         [](const auto& kind) { return kind.param ? "Chunked" : "Flat"; });

TEST_P(Fetching, RowsThatLieFarApartAreAllAskedForBeforeAnyWait) {
  ASSERT_TRUE(IsOk(ReadRows({{Open("a"), {40, 2, 20}}, {Open("b"), {7, 9}}})));
  EXPECT_EQ(network_.requests.size(), 5);
  EXPECT_EQ(network_.started_before_any_wait, 5);
  for (const ByteRange request : network_.requests)
    EXPECT_EQ(request.size(), is_chunked() ? kRowBytes : 10);
}

TEST_P(Fetching, NeighboursShareARequestAcrossCellsAndParts) {
  const SourcePointer source = Open();
  ASSERT_TRUE(IsOk(ReadRows({{source, {9, 6}, kRowBytes}, {source, {8, 7, 8}, kRowBytes}})));
  EXPECT_THAT(network_.requests, testing::ElementsAre(ByteRange{6 * kRowBytes, 10 * kRowBytes}));
  EXPECT_EQ(caches_.counts.decoded, is_chunked() ? 4 : 0);
}

TEST_P(Fetching, WhatIsFetchedIsKeptForTheNextRead) {
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(IsOk(ReadRows({{Open(), {3, kRows - 1}}})));
  EXPECT_EQ(network_.requests.size(), is_chunked() ? 1 : 2);
}

TEST_P(Fetching, WithNoMemoryToBorrowTheWindowIsShort) {
  const auto hog = admission_->Issue();
  ASSERT_TRUE(IsOk(hog->Reserve({.memory_bytes = 224 << 20})));
  const SourcePointer source = Open();
  const Layout& layout = source->layout();
  const Plan plan = Must(Plan::Make(Index{Slice{.step = 2}}, layout));
  std::vector<std::byte> out(plan.result().byte_count());
  const ReadPart part{source.get(), &plan, {0, std::ssize(out)}, out};
  const Workers alone;
  ASSERT_TRUE(IsOk(Read({&part, 1}, {CpuBackend(), *hog, alone, alone}).status));
  EXPECT_EQ(static_cast<char>(out.back()), ByteAt(kRows - 2, kRowBytes - 1));
  EXPECT_EQ(network_.requests.size(), kRows / 2);
  EXPECT_LT(network_.started_before_any_wait, kRows / 4);
}

TEST_P(Fetching, AnyRequestThatFailsOrIsStoppedEndsTheRead) {
  for (size_t unlucky = 0; unlucky < 4; ++unlucky) {
    for (const bool stops : {false, true}) {
      std::stop_source stop;
      const StopScope scope(stop.get_token());
      network_.requests.clear();
      network_.on_wait = [&](size_t request) {
        if (request == unlucky && stops) stop.request_stop();
        return request == unlucky && !stops ? absl::UnavailableError("") : absl::OkStatus();
      };
      const absl::Status status =
          ReadRows({{Open(std::to_string(2 * unlucky + (stops ? 1 : 0))), {0, 16, 32, 48}}});
      EXPECT_EQ(status.code(),
                stops ? absl::StatusCode::kCancelled : absl::StatusCode::kUnavailable)
          << unlucky;
    }
  }
}

}  // namespace
}  // namespace tensorslice
