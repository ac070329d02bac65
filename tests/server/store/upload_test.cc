// Uploads and deletes, by one server and by several.
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>

#include <thread>

#include "server/store/fixture.h"

namespace tensorslice::test {
namespace {

using enum ErrorReason;
using server::Store;
using server::Upload;

TensorSpec Bytes(int64_t count) { return Must(TensorSpec::Make(DataType::kUint8, {count})); }

// All but the commit.
std::unique_ptr<Upload> Send(Store& store, std::string_view name, std::string_view text,
                             const UploadOptions& options = {}) {
  auto upload = Must(store.BeginUpload(name, Bytes(std::ssize(text)), options));
  EXPECT_TRUE(IsOk(upload->Append(BytesOf(text))));
  return upload;
}

absl::StatusOr<TensorInfo> Put(Store& store, std::string_view name, std::string_view text,
                               const UploadOptions& options = {}) {
  const auto upload = store.BeginUpload(name, Bytes(std::ssize(text)), options);
  if (!upload.ok()) return upload.status();
  EXPECT_TRUE(IsOk((*upload)->Append(BytesOf(text))));
  return (*upload)->Commit();
}

class Uploading : public StoreTest {
 protected:
  int64_t StagedFiles() const {
    return std::distance(fs::directory_iterator(data_ / ".tensorslice"), {}) - 1;  // The lock.
  }
};

TEST_F(Uploading, EveryTypeAndRankComesBackFromAnotherServer) {
  for (const TypeTraits& traits : kDataTypes) {
    Shape deepest(traits.type >= DataType::kFloat128 ? kMaxRank - 1 : kMaxRank, 1);
    deepest.back() = 3;
    for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{3, 2}, deepest}) {
      const TensorSpec spec =
          Must(TensorSpec::Make(traits.type, shape, IsText(traits.type) ? 3 : 1));
      std::string bytes(spec.byte_count(), ' ');
      for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i);
      const auto upload = Must(store_->BeginUpload("a b/é.1", spec, {.replace = true}));
      for (const char& byte : bytes) ASSERT_TRUE(IsOk(upload->Append(BytesOf({&byte, 1}))));
      const TensorInfo info = Must(upload->Commit());
      EXPECT_EQ(info.spec, spec);

      const auto other = Replica({});
      EXPECT_EQ(Must(other->List({}, server::Skipped::kLeaveOut)).tensors, std::vector{info});
      EXPECT_EQ(Must(Cut(*Must(other->Open({info.name, info.version})))), bytes);
    }
  }
}

TEST_F(Uploading, TheFileIsAsDocumented) {
  EXPECT_EQ(Must(Put(*store_, "d/a", "xyz", {.id = "id-1"})).version, "id-1");
  std::string json = R"({"__metadata__":{"tensorslice.format":"1","tensorslice.id":"id-1"},)"
                     R"("tensor":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}})";
  json.resize(184, ' ');
  EXPECT_EQ(data_.Read("d/a.tensor.safetensors"), RawSafetensors(json, "xyz"));
  EXPECT_TRUE(Fails(Fetch("d/a.tensor/tensor"), kNotFound));

  data_.Write("new.tensor.safetensors", RawSafetensors(json.replace(39, 1, "4"), "xyz"));
  EXPECT_TRUE(Fails(Fetch("new"), kUnsupportedType, "format '4', from a newer release"));
  EXPECT_TRUE(Fails(store_->Delete("new", ""), kNotAnUpload, "newer release"));
}

TEST_F(Uploading, NothingShowsBeforeCommitAndNothingStaysWithout) {
  auto upload = Must(store_->BeginUpload("d/a", Bytes(4), {}));
  ASSERT_TRUE(IsOk(upload->Append(BytesOf("abc"))));
  EXPECT_TRUE(Fails(upload->Append(BytesOf("de")), kSizeMismatch, "more"));
  EXPECT_TRUE(Fails(upload->Commit(), kSizeMismatch, "3 were given"));
  EXPECT_TRUE(Fails(Fetch("d/a"), kNotFound));
  const Listing listing = Must(store_->List({".", 0}, server::Skipped::kLeaveOut));
  EXPECT_TRUE(listing.tensors.empty() && listing.problems.empty());
  EXPECT_EQ(StagedFiles(), 1);
  upload.reset();
  EXPECT_EQ(StagedFiles(), 0);
  EXPECT_FALSE(fs::exists(data_ / "d"));
}

TEST_F(Uploading, ReplacesOnlyWhenAskedAndReadersKeepTheOldBytes) {
  const std::string first = Must(Put(*store_, "a", "one")).version;
  const auto reader = Must(store_->Open({"a", first}));
  EXPECT_TRUE(Fails(Put(*store_, "a", "two"), kAlreadyExists, "replace"));
  EXPECT_TRUE(Fails(Put(*store_, "a", "two", {.if_version = "other"}), kVersionMismatch, first));
  EXPECT_TRUE(Fails(Put(*store_, "b", "two", {.if_version = first}), kVersionMismatch));
  const std::string second = Must(Put(*store_, "a", "two", {.if_version = first})).version;
  EXPECT_EQ(Must(Fetch("a")), "two");

  EXPECT_TRUE(Fails(store_->Delete("a", first), kVersionMismatch));
  EXPECT_TRUE(IsOk(store_->Delete("a", second)));
  EXPECT_TRUE(Fails(store_->Delete("a", ""), kNotFound));
  EXPECT_EQ(Must(Cut(*reader)), "one");
}

TEST_F(Uploading, ConditionsAreCheckedAgainAtCommit) {
  const auto late = Send(*store_, "a", "late");
  const std::string version = Must(Put(*Replica(), "a", "early")).version;
  EXPECT_TRUE(Fails(late->Commit(), kAlreadyExists));

  const auto stale = Send(*store_, "a", "stale", {.if_version = version});
  ASSERT_TRUE(IsOk(Put(*Replica(), "a", "newer", {.replace = true})));
  EXPECT_TRUE(Fails(stale->Commit(), kVersionMismatch));
  EXPECT_EQ(Must(Fetch("a")), "newer");

  const auto overtaken = Send(*store_, "b", "upload", {.replace = true});
  data_.Write("b.npy", TextNpy("theirs"));
  EXPECT_TRUE(Fails(overtaken->Commit(), kNotAnUpload));
  EXPECT_EQ(StagedFiles(), 0);
}

TEST_F(Uploading, ARepeatSucceedsAndChangesNothing) {
  const auto slow = Send(*store_, "a", "two", {.id = "x"});
  const TensorInfo info = Must(Put(*store_, "a", "one", {.id = "x"}));
  EXPECT_EQ(Must(slow->Commit()), info);
  EXPECT_EQ(Must(Put(*Replica({.writable = true, .quota_bytes = 0}), "a", "two", {.id = "x"})),
            info);
  EXPECT_EQ(Must(Fetch("a")), "one");
  EXPECT_TRUE(Fails(Put(*store_, "a", "longer", {.id = "x"}), kAlreadyExists, "already used"));

  const UploadOptions swap{.if_version = "x", .id = "y"};
  EXPECT_TRUE(IsOk(Put(*store_, "a", "new", swap)));
  EXPECT_TRUE(IsOk(Put(*store_, "a", "new", swap)));
}

TEST_F(Uploading, FilesThatNoUploadMadeAreNeverTouched) {
  ASSERT_TRUE(IsOk(Put(*store_, "real", "real")));
  fs::create_symlink("real.tensor.safetensors", data_ / "link.tensor.safetensors");
  data_.Write("a.npy", TextNpy("a"));
  data_.Write("m.safetensors", Safetensors({"w"}));
  data_.Write("theirs.tensor.safetensors", Safetensors({"t"}));
  data_.Write("junk.tensor.safetensors", "junk");
  for (const char* name : {"link", "a", "m/w", "theirs", "junk"}) {
    const auto before = Fetch(name);
    EXPECT_TRUE(Fails(Put(*store_, name, "x"), kAlreadyExists)) << name;
    EXPECT_TRUE(Fails(Put(*store_, name, "x", {.replace = true}), kNotAnUpload)) << name;
    EXPECT_TRUE(Fails(store_->Delete(name, ""), kNotAnUpload)) << name;
    EXPECT_EQ(Fetch(name), before);
  }
  EXPECT_EQ(Must(Fetch("theirs")), "t");

  data_.Write("real.npy", TextNpy("rival"));
  EXPECT_TRUE(Fails(Fetch("real"), kNameConflict));
  EXPECT_TRUE(IsOk(store_->Delete("real", "")));
  EXPECT_EQ(Must(Fetch("real")), "rival");
}

TEST_F(Uploading, BadNamesAndIdsAreRefusedAtOnce) {
  for (const std::string& name : std::vector<std::string>{
           "", "../a", "/a", "a/", "a//b", ".tensorslice/lock", "a/.b", "a\nb", "a\xff",
           std::string("a\0b", 3), std::string(237, 'x'), std::string(256, 'x') + "/a"}) {
    EXPECT_TRUE(Fails(store_->BeginUpload(name, Bytes(1), {}), kInvalidName)) << name;
  }
  EXPECT_TRUE(IsOk(Put(*store_, std::string(236, 'x'), "x")));
  EXPECT_TRUE(Fails(Put(*store_, "a", "x", {.id = "a/b"}), kInvalidName, "id"));
  EXPECT_TRUE(Fails(Put(*store_, "a", "x", {.id = std::string(65, 'i')}), kInvalidName, "64"));

  data_.Write("README", "text");
  data_.Write("d.tensor.safetensors/inner", "text");
  EXPECT_TRUE(Fails(store_->BeginUpload("README/a", Bytes(1), {}), kNameConflict, "is a file"));
  EXPECT_TRUE(Fails(store_->BeginUpload("d", Bytes(1), {}), kNameConflict, "is a directory"));
}

TEST_F(Uploading, WritesNeverFollowALinkOutside) {
  const Scratch outside;
  ASSERT_TRUE(IsOk(Put(*Must(MakeStore({outside.path(), true})), "theirs", "x")));
  fs::create_symlink(outside.path(), data_ / "out");
  store_ = Replica({.writable = true, .follow_outside_links = true});
  EXPECT_TRUE(Fails(Put(*store_, "out/a", "x"), kLinkOutsideStore));
  EXPECT_TRUE(Fails(store_->Delete("out/theirs", ""), kLinkOutsideStore));
  EXPECT_EQ(Must(Fetch("out/theirs")), "x");

  const auto diverted = Send(*store_, "later/a", "x");
  fs::create_symlink(outside.path(), data_ / "later");
  EXPECT_TRUE(Fails(diverted->Commit(), kLinkOutsideStore));
  EXPECT_FALSE(fs::exists(outside / "a.tensor.safetensors"));
}

TEST(ReadOnlyStore, NamesTheFlagAndWritesNothing) {
  const Scratch data;
  const auto store = Must(MakeStore({data.path()}));
  EXPECT_TRUE(Fails(Put(*store, "a", "x"), kReadOnly, "--writable"));
  EXPECT_TRUE(Fails(store->Delete("a", ""), kReadOnly, "--writable"));
  EXPECT_TRUE(fs::is_empty(data.path()));
}

TEST_F(Uploading, LeftoversGoAndLiveUploadsStay) {
  const auto live = Send(*store_, "a", "live");
  const fs::path dead = data_.Write(".tensorslice/dead.partial", "left by a killed server");
  const auto other = Replica();
  EXPECT_FALSE(fs::exists(dead));

  data_.Write(".tensorslice/dead.partial", "left by a killed server");
  EXPECT_TRUE(IsOk(Put(*other, "b", "x")));
  EXPECT_FALSE(fs::exists(dead));
  EXPECT_TRUE(IsOk(live->Commit()));
  EXPECT_EQ(Must(Fetch("a")), "live");
}

TEST_F(Uploading, TheQuotaCoversAllReplicasUploadsFinishedOrNot) {
  const server::StoreOptions options{.writable = true, .quota_bytes = 25'000};
  store_ = Replica(options);
  const auto other = Replica(options);
  const std::string text(10'000, 'x');
  data_.Write("free.npy", TextNpy(text));

  ASSERT_TRUE(IsOk(Put(*store_, "deep/down/a", text)));
  auto unfinished = Must(store_->BeginUpload("b", Bytes(10'000), {}));
  EXPECT_TRUE(Fails(Put(*other, "c", text), kQuotaExceeded, "--quota"));
  EXPECT_TRUE(Fails(other->BeginUpload("c", Bytes(INT64_MAX), {}), kQuotaExceeded));
  unfinished.reset();
  EXPECT_TRUE(IsOk(Put(*other, "c", text)));
  EXPECT_TRUE(Fails(Put(*other, "c", text, {.replace = true}), kQuotaExceeded));
  EXPECT_EQ(Must(Fetch("c")), text);
  EXPECT_TRUE(IsOk(store_->Delete("deep/down/a", "")));
  EXPECT_TRUE(IsOk(Put(*other, "d", text)));
}

// Any lost update or mixed read shows in the count.
TEST_F(Uploading, CompareAndSwapHoldsAcrossReplicas) {
  constexpr int kWriters = 4;
  constexpr int kEach = 10;
  ASSERT_TRUE(IsOk(Put(*store_, "counter", "0")));
  std::vector<std::jthread> writers(kWriters);
  for (std::jthread& writer : writers) {
    writer = std::jthread([replica = Replica()] {
      for (int done = 0; done < kEach;) {
        const auto source = Must(replica->Open({"counter"}));
        const std::string next = std::to_string(std::stoi(Must(Cut(*source))) + 1);
        const auto put = Put(*replica, "counter", next, {.if_version = source->version()});
        ASSERT_TRUE(put.ok() || Fails(put, kVersionMismatch)) << put.status();
        done += put.ok() ? 1 : 0;
      }
    });
  }
  writers.clear();
  EXPECT_EQ(Must(Fetch("counter")), std::to_string(kWriters * kEach));
}

// A small file system that only this process sees.
class SmallVolume : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directory(volume_);
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("none", volume_.c_str(), "tmpfs", 0, "size=1m") != 0) {
      GTEST_SKIP() << "mounting a file system is not allowed here";
    }
  }
  void TearDown() override { umount2(volume_.c_str(), MNT_DETACH); }

  Scratch scratch_;
  fs::path volume_ = scratch_ / "volume";
};

TEST_F(SmallVolume, AFullDiskRefusesAtOnceAndLosesNothing) {
  const auto store = Must(MakeStore({volume_, true}));
  const std::string first(600'000, '1');
  ASSERT_TRUE(IsOk(Put(*store, "a", first)));
  EXPECT_TRUE(Fails(store->BeginUpload("a", Bytes(600'000), {.replace = true}), kDiskFull, "free"));
  EXPECT_TRUE(Must(Cut(*Must(store->Open({"a"})))) == first);

  // Space that was promised stays promised, whoever fills the rest.
  const auto promised = Must(store->BeginUpload("b", Bytes(200'000), {}));
  EXPECT_THROW(scratch_.Write("volume/filler", first), std::runtime_error);
  EXPECT_TRUE(IsOk(promised->Append(BytesOf(first).first(200'000))));
  EXPECT_TRUE(IsOk(promised->Commit()));

  EXPECT_TRUE(IsOk(MakeStore({volume_, true})));
  EXPECT_TRUE(IsOk(store->Delete("a", "")));
  EXPECT_TRUE(IsOk(Put(*store, "c", first))) << "the deleted file's space is still in use";
}

TEST_F(SmallVolume, UploadsGoIntoAnyMountWithinTheDirectory) {
  const Scratch elsewhere;
  fs::create_directory(scratch_ / "bound");
  ASSERT_EQ(
      mount(elsewhere.path().c_str(), (scratch_ / "bound").c_str(), nullptr, MS_BIND, nullptr), 0);
  fs::create_directory(scratch_ / "bound/inner");
  fs::create_symlink("bound/inner", scratch_ / "link");
  const auto store =
      Must(MakeStore({.directory = scratch_.path(), .writable = true, .quota_bytes = 100'000}));
  for (const char* name : {"volume/a", "bound/a", "bound/new/a", "link/a"}) {
    const TensorInfo first = Must(Put(*store, name, "first"));
    EXPECT_TRUE(IsOk(Put(*store, name, name, {.if_version = first.version})));
    EXPECT_EQ(Must(Cut(*Must(store->Open({std::string(name)})))), name);
    EXPECT_TRUE(IsOk(store->Delete(name, "")));
  }
  EXPECT_FALSE(fs::exists(elsewhere / "inner/.tensorslice"));
  {
    const auto unfinished = Must(store->BeginUpload("bound/b", Bytes(60'000), {}));
    EXPECT_TRUE(Fails(store->BeginUpload("c", Bytes(60'000), {}), kQuotaExceeded));
  }
  umount2((scratch_ / "bound").c_str(), MNT_DETACH);
}

}  // namespace
}  // namespace tensorslice::test
