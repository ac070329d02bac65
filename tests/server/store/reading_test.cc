// Bytes from files, in both read modes, while the files change.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <thread>

#include "budget/stop_scope.h"
#include "server/store/fixture.h"

namespace tensorslice::test {
namespace {

using enum ErrorReason;

// A uint32 tensor whose elements are their own row-major positions.
struct Iota {
  std::vector<int64_t> shape;

  std::string Bytes(bool fortran = false, bool big_endian = false) const {
    std::vector<std::vector<int64_t>> positions;
    for (const int64_t length : shape) {
      std::vector<int64_t>& along = positions.emplace_back(length);
      std::iota(along.begin(), along.end(), 0);
    }
    std::vector<uint32_t> values = Pick(positions, fortran);
    if (big_endian) {
      for (uint32_t& value : values) value = __builtin_bswap32(value);
    }
    return Raw(values);
  }

  std::string File(bool fortran = false, bool big_endian = false) const {
    return Npy(big_endian ? ">u4" : "<u4", FormatShape(shape), Bytes(fortran, big_endian), fortran);
  }

  // The elements at every combination of `positions`, which has a list for each axis.
  std::vector<uint32_t> Pick(const std::vector<std::vector<int64_t>>& positions,
                             bool first_axis_fastest = false) const {
    std::vector<uint32_t> values = {0};
    for (size_t step = 0; step < shape.size(); ++step) {
      const size_t axis = first_axis_fastest ? shape.size() - 1 - step : step;
      const int64_t stride =
          std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
      const size_t count = positions[axis].size();
      const int64_t* const along = positions[axis].data();
      std::vector<uint32_t> longer(values.size() * count);
      uint32_t* next = longer.data();
      for (const uint32_t outer : values) {
        for (size_t i = 0; i < count; ++i) *next++ = outer + along[i] * stride;
      }
      values = std::move(longer);
    }
    return values;
  }

  // A random index, and the bytes that it selects.
  std::pair<Index, std::string> RandomSlice(std::mt19937& random) const {
    Index index;
    std::vector<std::vector<int64_t>> positions;
    const size_t list_axis = random() % (2 * shape.size());
    for (const int64_t length : shape) {
      std::vector<int64_t>& along = positions.emplace_back();
      if (index.size() == list_axis) {
        for (auto n = 1 + random() % 9; n > 0; --n) along.push_back(random() % length);
        index.emplace_back(along);
        continue;
      }
      const int64_t step = std::array{1, 1, 1, -1, 2, -3, 37}[random() % 7];
      const int64_t start = random() % 2 == 0 ? random() % length : (step > 0 ? 0 : length - 1);
      for (int64_t i = start; i >= 0 && i < length; i += step) along.push_back(i);
      index.emplace_back(Slice{start, std::nullopt, step});
    }
    return {index, Raw(Pick(positions))};
  }
};

void EvictFromPageCache(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY);
  fdatasync(descriptor);
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  close(descriptor);
}

int64_t OpenDescriptors() { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); }

class Reading : public StoreTest, public testing::WithParamInterface<ReadMode> {
 protected:
  void SetUp() override { store_ = Replica({.read_mode = GetParam()}); }

  std::shared_ptr<const Source> Open(std::string_view name) const {
    return Must(store_->Open({std::string(name)}));
  }
};

INSTANTIATE_TEST_SUITE_P(, Reading, testing::Values(ReadMode::kMap, ReadMode::kPread),
                         [](const auto& mode) {
                           return mode.param == ReadMode::kMap ? "Map" : "Pread";
                         });

TEST_P(Reading, OrdinaryFormsGiveCleanResults) {
  const auto check = [&](const std::string& file_name, const std::string& file,
                         const std::string& name, std::string_view spec, const std::string& bytes) {
    data_.Write(file_name, file);
    EXPECT_EQ(Must(store_->Info({std::string(name)})).spec.ToString(), spec);
    EXPECT_EQ(Must(Fetch(name)), bytes) << name;
  };
  check("f.npy", Npy("<i4", "(2, 3)", Raw<int32_t>({0, 3, 1, 4, 2, 5}), true), "f", "int32 (2, 3)",
        Raw<int32_t>({0, 1, 2, 3, 4, 5}));
  check("v2.npy", Npy("<f8", "(2,)", Raw<double>({1.5, -2}), false, 2), "v2", "float64 (2,)",
        Raw<double>({1.5, -2}));
  check("scalar.npy", Npy("<f8", "()", Raw<double>({2.5})), "scalar", "float64 ()",
        Raw<double>({2.5}));
  const std::string halves = Raw<uint16_t>({0x3800, 0x3c00, 0x4000});
  check("half.npy", Npy("<f2", "(3,)", halves), "half", "float16 (3,)", halves);
  check("big.npy", Npy(">c8", "(1,)", "abcdefgh"), "big", "complex64 (1,)", "dcbahgfe");
  check("empty.npy", Npy("<f4", "(3, 0)", "", true), "empty", "float32 (3, 0)", "");

  const std::string entry = R"("t":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})";
  const std::string floats = Raw<float>({1, 2});
  ASSERT_EQ(RawSafetensors("{" + entry, "").size() % 4, 2U);
  check("odd.safetensors", RawSafetensors("{" + entry, floats), "odd/t", "float32 (2,)", floats);
  check("meta.safetensors", RawSafetensors(R"({"__metadata__":{},)" + entry, floats), "meta/t",
        "float32 (2,)", floats);
}

TEST_P(Reading, RandomSlicesOfCachedAndColdFilesMatchTheModel) {
  std::mt19937 random(7);
  for (const Iota& tensor : {Iota{{600, 1300}}, Iota{{1100, 9, 70}}, Iota{{3, 5, 2, 7}}}) {
    for (const bool fortran : {false, true}) {
      const fs::path path = data_.Write("t.npy", tensor.File(fortran, random() % 2 == 0));
      for (int round = 0; round < 12; ++round) {
        if (round % 2 == 1) {
          SetUp();  // Mapped pages cannot be evicted.
          EvictFromPageCache(path);
        }
        const auto [index, expected] = tensor.RandomSlice(random);
        const int64_t slot = 1 + expected.size() / 4 / (1 + random() % 5);
        EXPECT_TRUE(Must(Cut(*Open("t"), index, slot)) == expected)
            << FormatShape(tensor.shape) << " fortran " << fortran << " round " << round;
      }
    }
  }
}

TEST_P(Reading, AFortranResultLargerThanABandStreamsRight) {
  const Iota tensor{{210, 130, 160}};  // 16.7 MiB.
  EvictFromPageCache(data_.Write("t.npy", tensor.File(true)));
  EXPECT_TRUE(Must(Cut(*Open("t"), {}, 70'001)) == tensor.Bytes());
}

TEST_P(Reading, ATranspositionHasSeamsBetweenWholeRows) {
  const Iota tensor{{300, 70, 11}};
  data_.Write("t.npy", tensor.File(true));
  store_ = Must(MakeStore({.directory = data_.path(), .read_mode = GetParam()}, 1 << 20));
  const auto source = Open("t");
  const Plan plan = Must(Plan::Make(Index{}, source->layout()));
  EXPECT_EQ(source->SeamsOf(plan, 100'000), std::vector<int64_t>({130 * 770, 260 * 770}));
  const std::string expected = tensor.Bytes();
  std::vector<std::jthread> readers;
  for (const int64_t slot : {700, 1001, 1540}) {
    readers.emplace_back([&, slot] { EXPECT_TRUE(Must(Cut(*source, {}, slot)) == expected); });
  }
}

TEST_P(Reading, OffsetsPassFourGibibytes) {
  const std::string header = Npy("|u1", "(6, 1073741824)", "");
  const fs::path path = data_.Write("huge.npy", header);
  fs::resize_file(path, header.size() + (int64_t{6} << 30U) - 3);
  std::ofstream(path, std::ios::app) << "end";
  EXPECT_EQ(Must(Cut(*Open("huge"), {Slice{-2}, Slice{-3}})), std::string("\0\0\0end", 6));
}

TEST_P(Reading, TruncationFailsTheCallAndNotTheNext) {
  const std::string file = Iota{{512, 512}}.File();
  for (const size_t kept : {size_t{0}, file.size() / 2, file.size() - 1}) {
    const fs::path path = data_.Write("t.npy", file);
    const auto source = Open("t");
    fs::resize_file(path, kept);
    EXPECT_TRUE(Fails(Cut(*source), kSourceChanged, "truncated"));
    EXPECT_TRUE(Fails(Fetch("t"), kDamagedFile));
  }
}

TEST_P(Reading, ZerosNeverPassEvenIfSizeAndTimeAreRestored) {
  const Iota tensor{{512, 512}};
  const fs::path path = data_.Write("t.npy", tensor.File());
  const auto time = fs::last_write_time(path);
  const auto source = Open("t");
  const Plan plan = Must(Plan::Make(Index{}, source->layout()));
  std::vector<std::byte> out(plan.result().byte_count());

  fs::resize_file(path, 100);
  absl::Status status = ReadOne({source.get(), &plan, {0, 512 * 512}, out});
  data_.Write("t.npy", tensor.File());
  fs::last_write_time(path, time);
  status.Update(source->Confirm());
  EXPECT_TRUE(Fails(status, kSourceChanged));
  EXPECT_TRUE(Must(Fetch("t")) == tensor.Bytes());
}

TEST_P(Reading, RewritingInPlaceFailsTheCall) {
  const fs::path path = data_.Write("t.npy", TextNpy("old"));
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::seconds(1));
  const auto source = Open("t");
  data_.Write("t.npy", TextNpy("new"));
  EXPECT_TRUE(Fails(Cut(*source), kSourceChanged, "modified"));
  EXPECT_EQ(Must(Fetch("t")), "new");
}

TEST_P(Reading, RenameAndDeleteLeaveRunningCallsTheOldBytes) {
  const fs::path path = data_.Write("t.npy", TextNpy("old"));
  const auto first = Open("t");
  fs::last_write_time(data_.Write("next", TextNpy("new")), fs::last_write_time(path));
  fs::rename(data_ / "next", path);
  const auto second = Open("t");
  EXPECT_NE(first->version(), second->version());
  EXPECT_TRUE(Fails(store_->Open({"t", first->version()}), kVersionMismatch, second->version()));
  EXPECT_TRUE(IsOk(Replica()->Open({"t", second->version()})));

  fs::remove(path);
  store_.reset();
  EXPECT_EQ(Must(Cut(*first)), "old");
  EXPECT_EQ(Must(Cut(*second)), "new");
}

TEST_P(Reading, OnlyPreadBlocksAndItMapsNothing) {
  const fs::path path = data_.Write("t.npy", TextNpy("text"));
  const auto source = Open("t");
  EXPECT_EQ(Must(Cut(*source)), "text");
  std::string maps;
  std::getline(std::ifstream("/proc/self/maps"), maps, '\0');
  EXPECT_EQ(maps.find(path) == std::string::npos, GetParam() == ReadMode::kPread);
  const Plan plan = Must(Plan::Make(Index{}, source->layout()));
  EXPECT_EQ(source->CostOf(plan, {1 << 30}, /*may_be_brief=*/true).demand.work == Work::kRead,
            GetParam() == ReadMode::kPread);
}

TEST_F(StoreTest, FewFilesStayOpenAndIdleOnesAreClosed) {
  const int64_t before = OpenDescriptors();
  for (int i = 0; i < 400; ++i) {
    data_.Write(std::to_string(i) + ".npy", TextNpy("x"));
    ASSERT_EQ(Must(Fetch(std::to_string(i))), "x");
  }
  EXPECT_LE(OpenDescriptors(), before + 256);
  store_->CloseFilesUnusedSince(absl::InfiniteFuture());
  EXPECT_EQ(OpenDescriptors(), before);
}

TEST_F(StoreTest, AStopEndsAReadBetweenSpans) {
  data_.Write("t.npy", Iota{{64, 4096}}.File());
  const auto source = Must(Replica({.read_mode = ReadMode::kPread})->Open({"t"}));
  const Plan column = Must(Plan::Make(Index{Slice{}, 0}, source->layout()));
  std::vector<std::byte> out(column.result().byte_count());
  const ReadPart part{source.get(), &column, {0, 64}, out};
  std::stop_source stop;
  const StopScope scope(stop.get_token());
  EXPECT_TRUE(IsOk(ReadOne(part)));
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(ReadOne(part)));
}

TEST_F(StoreTest, ANameIsWarmOnlyWhileItsFileAndFolderAreUnchanged) {
  const auto is_warm = [this] { return store_->OpenIfBrief({"a"}) != nullptr; };
  data_.Write("a.npy", TextNpy("old"));
  EXPECT_FALSE(is_warm());
  const auto open_once_settled = [this] {
    absl::SleepFor(absl::Milliseconds(70));
    EXPECT_TRUE(IsOk(store_->Open({"a"})));
  };
  open_once_settled();
  if (!is_warm()) GTEST_SKIP() << "the temporary directory is on no known local volume";
  EXPECT_EQ(store_->OpenIfBrief({"a", "another version"}), nullptr);
  data_.Write("a.npy", TextNpy("longer"));
  EXPECT_FALSE(is_warm());
  ASSERT_TRUE(IsOk(store_->Open({"a"})));  // Having been opened too early must not keep it cold.
  open_once_settled();
  EXPECT_TRUE(is_warm());
  data_.Write("a.NPY", TextNpy("a rival"));
  EXPECT_FALSE(is_warm());

  // A name that has found its folder unchanged does not vouch for one that saw the folder earlier.
  data_.Write("b.npy", TextNpy("b"));
  absl::SleepFor(absl::Milliseconds(70));
  ASSERT_TRUE(IsOk(store_->Open({"b"})));
  server::Opener::Memo memo;
  EXPECT_NE(store_->OpenIfBrief({"b"}, &memo), nullptr);
  EXPECT_EQ(store_->OpenIfBrief({"a"}, &memo), nullptr);
}

}  // namespace
}  // namespace tensorslice::test
