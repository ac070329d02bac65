// Which names a directory has, one at a time and in listings.
#include <gtest/gtest.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "server/store/fixture.h"

namespace tensorslice::test {
namespace {

using enum ErrorReason;
using Names = std::vector<std::string>;

class Naming : public StoreTest {
 protected:
  // All pages. Problems come after each page's tensors, marked with '!'.
  Names List(const std::string& prefix = "", int32_t page_size = 0,
             server::Skipped skipped = server::Skipped::kLeaveOut) const {
    Names names;
    ListQuery query{prefix, page_size};
    do {
      const Listing page = Must(store_->List(query, skipped));
      for (const TensorInfo& info : page.tensors) names.push_back(info.name);
      for (const StoreProblem& problem : page.problems) names.push_back("!" + problem.name);
      query.page_token = page.next_page_token;
    } while (!query.page_token.empty());
    return names;
  }
};

TEST_F(Naming, NamesAreFilesWithoutExtensionsThenKeys) {
  data_.Write("scans/a.npy", TextNpy("a"));
  data_.Write("scans/día 1.v2.NPY", TextNpy("upper"));
  data_.Write("mixed.Npy", TextNpy("mixed"));
  data_.Write("m/model.SafeTensors", Safetensors({"w", "x/../y", ""}));
  data_.Write("folder.npy/b.npy", TextNpy("b"));
  data_.Write("README.md", "not a tensor");
  data_.Write(".hidden/c.npy", TextNpy("c"));
  data_.Write("._a.npy", "resource fork");

  EXPECT_EQ(List(), (Names{"folder.npy/b", "m/model/", "m/model/w", "m/model/x/../y", "mixed",
                           "scans/a", "scans/día 1.v2"}));
  EXPECT_EQ(Must(Fetch("scans/día 1.v2")), "upper");
  EXPECT_EQ(Must(Fetch("mixed")), "mixed");
  EXPECT_EQ(Must(Fetch("m/model/x/../y")), "x/../y");
  EXPECT_EQ(Must(Fetch(".hidden/c")), "c");
  EXPECT_TRUE(Fails(Fetch("folder"), kNotFound));
  EXPECT_TRUE(Fails(Fetch("m/model/v"), kNotFound, "has names such as"));
  EXPECT_TRUE(Fails(Fetch(std::string(300, 'x')), kNotFound));
}

TEST_F(Naming, TheIndexDecidesWhichShardHoldsAKey) {
  data_.Write("m/model.safetensors.index.json",
              R"({"weight_map":{"a":"one.safetensors","b":"./sub/two.safetensors",)"
              R"("c":"gone.safetensors","d":"one.safetensors","e":"../e.safetensors",)"
              R"("f":"/f.safetensors"}})");
  data_.Write("m/one.safetensors", Safetensors({"a", "b"}));
  data_.Write("m/sub/two.safetensors",
              RawSafetensors(R"({"b":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}})", "two"));
  data_.Write("e.safetensors", Safetensors({"e"}));

  EXPECT_EQ(List(), (Names{"e/e", "m/model/a", "m/model/b", "!m/model/c", "!m/model/d",
                           "!m/model/e", "!m/model/f"}));
  EXPECT_EQ(List("m/sub/"), Names{});
  EXPECT_EQ(Must(Fetch("m/model/b")), "two");
  EXPECT_TRUE(Fails(Fetch("m/model/c"), kDamagedFile, "'gone.safetensors', which is missing"));
  EXPECT_TRUE(Fails(Fetch("m/model/d"), kDamagedFile, "lacks it"));
  EXPECT_TRUE(Fails(Fetch("m/model/e"), kDamagedFile, "not within"));
  EXPECT_TRUE(Fails(Fetch("m/model/f"), kDamagedFile, "not within"));
}

TEST_F(Naming, AnIndexAndItsOnlyShardAreNoConflict) {
  data_.Write("model.safetensors.index.json", R"({"weight_map":{"w":"model.safetensors"}})");
  data_.Write("model.safetensors", Safetensors({"unmapped", "w"}));
  EXPECT_EQ(List(), (Names{"model/unmapped", "model/w"}));
  EXPECT_EQ(Must(Fetch("model/w")), "w");
}

TEST_F(Naming, AFileWinsOverAnIndexWhoseShardsAreGone) {
  data_.Write("model.safetensors.index.json",
              R"({"weight_map":{"w":"1-of-2.safetensors","old":"2-of-2.safetensors"}})");
  data_.Write("model.safetensors", Safetensors({"w"}));
  EXPECT_EQ(Must(Fetch("model/w")), "w");
  EXPECT_EQ(List(), (Names{"model/w", "!model/old"}));
}

TEST_F(Naming, TheIndexOfAVariantHasNamesOfItsOwn) {
  for (const auto& [index, shard] : {std::pair("model.safetensors.index.json", "a"),
                                     std::pair("model.safetensors.index.fp16.json", "b"),
                                     std::pair("model.safetensors.bf16.index.json", "c"),
                                     std::pair("model.Safetensors.index.EMA.json", "d")}) {
    data_.Write(index, absl::StrFormat(R"({"weight_map":{"w":"%s.safetensors"}})", shard));
    data_.Write(std::string(shard) + ".safetensors",
                RawSafetensors(" \n\t"
                               R"({"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})",
                               shard));
  }
  EXPECT_EQ(List(), (Names{"model.EMA/w", "model.bf16/w", "model.fp16/w", "model/w"}));
  EXPECT_EQ(Must(Fetch("model/w")), "a");
  EXPECT_EQ(Must(Fetch("model.fp16/w")), "b");
  EXPECT_EQ(Must(Fetch("model.bf16/w")), "c");
  EXPECT_EQ(Must(Fetch("model.EMA/w")), "d");
}

TEST_F(Naming, OtherFilesAreListedOnRequestAndHideNoTensor) {
  data_.Write("a", "a file that has a tensor's name");
  data_.Write("a.npy", TextNpy("a"));
  data_.Write("b/c.txt", "");
  data_.Write("empty.safetensors", Safetensors({}));
  data_.Write("z.zarr/0", "");
  data_.Write("z.zarr/kept.npy", TextNpy("kept"));
  fs::create_symlink("b", data_ / "folder");
  fs::create_symlink("nowhere", data_ / "lost");
  EXPECT_EQ(List(), (Names{"a", "z.zarr/kept"}));
  EXPECT_EQ(
      List("", 1, server::Skipped::kInclude),
      (Names{"a", "!b/c.txt", "!empty/", "!folder/c.txt", "!lost", "!z.zarr/", "z.zarr/kept"}));
}

TEST_F(Naming, TwoClaimsConflictAndNameBothFiles) {
  data_.Write("m.safetensors", Safetensors({"v", "w"}));
  data_.Write("m/w.npy", TextNpy("npy"));
  data_.Write("a.npy", TextNpy("1"));
  data_.Write("a.NPY", TextNpy("2"));
  EXPECT_TRUE(Fails(Fetch("m/w"), kNameConflict, "'m.safetensors' and 'm/w.npy'"));
  EXPECT_EQ(List(), (Names{"m/v", "!a", "!m/w"}));
}

TEST_F(Naming, BadFilesNameTheirCauseAndHideNothing) {
  data_.Write("cut.npy", Npy("<f4", "(9,)", "1234"));
  data_.Write("lfs.safetensors", kLfsPointer);
  data_.Write("lfs/good.npy", TextNpy("good"));
  data_.Write("odd.safetensors",
              RawSafetensors(R"({"q":{"dtype":"F2","shape":[2],"data_offsets":[0,1]},)"
                             R"("u":{"dtype":"U8","shape":[],"data_offsets":[1,2]}})",
                             "qu"));
  data_.Write("two.tensor.safetensors", Safetensors({"a", "b"}));
  fs::create_symlink("nowhere", data_ / "dangling.npy");
  ASSERT_EQ(mkfifo((data_ / "pipe.npy").c_str(), 0600), 0);

  EXPECT_TRUE(Fails(Fetch("cut"), kDamagedFile, "'cut.npy': the file is cut short"));
  EXPECT_TRUE(Fails(Fetch("lfs/w"), kDamagedFile, "Git LFS"));
  EXPECT_TRUE(Fails(Fetch("lfs"), kDamagedFile, "Git LFS"));
  EXPECT_TRUE(Fails(Fetch("odd/q"), kUnsupportedType, "'F2'"));
  EXPECT_TRUE(Fails(Fetch("two"), kDamagedFile, "reserved"));
  EXPECT_TRUE(Fails(Fetch("dangling"), kDamagedFile, "leads to no file"));
  EXPECT_TRUE(Fails(Fetch("pipe"), kDamagedFile, "not a regular file"));
  EXPECT_EQ(List(),
            (Names{"lfs/good", "odd/u", "!cut", "!dangling", "!lfs/", "!odd/q", "!pipe", "!two"}));
  for (const StoreProblem& problem : Must(store_->List({}, server::Skipped::kLeaveOut)).problems) {
    EXPECT_EQ(problem.error, Fetch(problem.name).status());
  }
}

TEST_F(Naming, APrefixWithinADamagedFileHasItsProblem) {
  data_.Write("m.safetensors", kLfsPointer);
  data_.Write("m/layer/a.npy", TextNpy("a"));
  EXPECT_EQ(List("m/layer/", 1), (Names{"!m/", "m/layer/a"}));
  EXPECT_EQ(List("m.safetensors/layer"), Names{"!m.safetensors/"});
  EXPECT_EQ(List("m0"), Names{});
}

TEST_F(Naming, UnreadableFilesAreProblems) {
  data_.Write("open.npy", TextNpy("open"));
  fs::permissions(data_.Write("secret.npy", TextNpy("secret")), fs::perms::none);
  fs::create_directory(data_ / "vault");
  fs::permissions(data_ / "vault", fs::perms::none);
  fs::permissions(data_.path(), fs::perms::all);
  fs::permissions(data_ / "open.npy", fs::perms::all);
  std::jthread([&] {
    setfsuid(65534);  // Takes root's powers from this thread. It does nothing for anyone else.
    EXPECT_TRUE(Fails(Fetch("secret"), kAccessDenied, "'secret.npy'"));
    EXPECT_TRUE(Fails(Fetch("vault/a"), kAccessDenied, "'vault/'"));
    EXPECT_EQ(List(), (Names{"open", "!secret", "!vault/"}));
  }).join();
  fs::permissions(data_ / "vault", fs::perms::owner_all);
}

TEST_F(Naming, NoNameLeavesTheDirectory) {
  const Scratch outside;
  outside.Write("a.npy", TextNpy("outside"));
  data_.Write("sub/b.npy", TextNpy("b"));
  const std::string climb = "../" + outside.path().filename().string() + "/a";
  for (const std::string& name : Names{climb, "sub/../" + climb, outside / "a", "", "./sub/b",
                                       "sub//b", "sub/b\xff", std::string("sub/b.npy\0", 10)}) {
    EXPECT_TRUE(Fails(Fetch(name), kInvalidName)) << name;
  }
  EXPECT_TRUE(Fails(Fetch(std::string(1025, 'x')), kLimitExceeded, "1024"));
}

TEST_F(Naming, LinksThatLeaveNeedTheFlag) {
  const Scratch outside;
  fs::create_symlink(outside.Write("a.npy", TextNpy("outside")), data_ / "file.npy");
  fs::create_symlink(outside.path(), data_ / "folder");
  fs::create_symlink(outside.Write("blob", Safetensors({"w"})), data_ / "shard.safetensors");
  fs::create_symlink(outside / "blob", data_ / "config.json");
  data_.Write("m.safetensors.index.json", R"({"weight_map":{"w":"shard.safetensors"}})");
  fs::create_symlink(data_.Write("in/a.npy", TextNpy("inside")), data_ / "alias.npy");
  fs::create_symlink("..", data_ / "in/loop");
  fs::create_symlink("self", data_ / "self");

  for (const char* name : {"file", "folder/a", "folder/missing", "m/w"}) {
    EXPECT_TRUE(Fails(Fetch(name), kLinkOutsideStore, "--follow-outside-links")) << name;
  }
  EXPECT_EQ(List(), (Names{"alias", "in/a", "!file", "!folder/", "!m/w"}));

  // A link that was inside when its file was cached is checked again.
  EXPECT_EQ(Must(Fetch("alias")), "inside");
  fs::create_hard_link(data_ / "in/a.npy", outside / "same");
  fs::remove(data_ / "alias.npy");
  fs::create_symlink(outside / "same", data_ / "alias.npy");
  EXPECT_TRUE(Fails(Fetch("alias"), kLinkOutsideStore));

  store_ = Replica({.follow_outside_links = true});
  EXPECT_EQ(List(),
            (Names{"alias", "file", "folder/a", "folder/blob/w", "folder/same", "in/a", "m/w"}));
  EXPECT_EQ(Must(Fetch("folder/a")), "outside");
}

TEST_F(Naming, ASiblingWhoseNameStartsAlikeIsOutside) {
  fs::create_directory(data_ / "data");
  fs::create_symlink(data_.Write("data2/a.npy", TextNpy("a")), data_ / "data/a.npy");
  EXPECT_TRUE(Fails(Must(MakeStore({data_ / "data"}))->Info({"a"}), kLinkOutsideStore));
  EXPECT_TRUE(Fails(MakeStore({data_ / "none"}), kNotFound, "data directory"));
}

TEST_F(Naming, ChangesShowAtOnce) {
  for (const int settle_ms : {0, 80}) {  // With and without a listing that was fit to keep.
    std::this_thread::sleep_for(std::chrono::milliseconds(settle_ms));
    EXPECT_EQ(List(), Names{});
    data_.Write("a.Npy", TextNpy("first"));
    EXPECT_EQ(List(), Names{"a"});
    EXPECT_EQ(Must(Fetch("a")), "first");
    fs::rename(data_.Write("new", TextNpy("again")), data_ / "a.Npy");
    EXPECT_EQ(Must(Fetch("a")), "again");
    fs::remove(data_ / "a.Npy");
    EXPECT_TRUE(Fails(Fetch("a"), kNotFound));
  }
  fs::remove_all(data_.path());
  data_.Write("b.npy", TextNpy("b"));
  EXPECT_EQ(List(), Names{"b"});
}

TEST_F(Naming, UnservableNamesAreListedAsText) {
  data_.Write("caf\xe9.npy", TextNpy("a"));
  data_.Write("m.safetensors", Safetensors({std::string(5000, 'k'), "z"}));
  const Names names = List("", 1);
  ASSERT_EQ(names.size(), 3U);
  EXPECT_EQ(names[0], "!caf\\xe9");
  EXPECT_EQ(names[1], "!m/" + std::string(1022, 'k') + "...");
  EXPECT_EQ(names[2], "m/z");
}

TEST_F(Naming, PagesAreBounded) {
  Names keys;
  for (int i = 1000; i < 2100; ++i) keys.push_back(std::to_string(i));
  data_.Write("short.safetensors", Safetensors(keys));
  for (std::string& key : keys) key.resize(1000, 'k');
  data_.Write("long.safetensors", Safetensors(keys));

  EXPECT_EQ(Must(store_->List({"short", 5000}, server::Skipped::kLeaveOut)).tensors.size(), 1000U);
  const size_t long_names = Must(store_->List({"long"}, server::Skipped::kLeaveOut)).tensors.size();
  EXPECT_LT(long_names, 1000U);
  EXPECT_EQ(List("long").size(), keys.size());
  EXPECT_TRUE(Fails(store_->List({"", -1}, server::Skipped::kLeaveOut), kMalformedMessage));
  EXPECT_TRUE(Must(store_->List({"", 0, std::string("\xff/../\0", 6)}, server::Skipped::kLeaveOut))
                  .tensors.empty());
}

// Few letters, on both sides of '/', so that files, directories and keys interleave.
TEST_F(Naming, RandomTreesListLikeASortedSet) {
  std::mt19937 random(4);
  const auto word = [&] {
    return std::string(1, "ab"[random() % 2]) + Names{"", "", "-", ".b", "0", "é"}[random() % 6];
  };
  const auto path = [&] {
    std::string text = word();
    for (auto depth = random() % 3; depth > 0; --depth) text += "/" + word();
    return text;
  };
  std::set<std::string> model;
  for (int i = 0; i < 60; ++i) {
    const std::string stem = path();
    if (i % 3 != 0) {
      if (model.insert(stem).second) data_.Write(stem + ".npy", TextNpy("x"));
    } else if (!fs::exists(data_ / (stem + ".safetensors"))) {
      Names keys;
      for (const std::string& key : {path(), path(), path()}) {
        if (model.insert(std::string(stem).append("/").append(key)).second) keys.push_back(key);
      }
      data_.Write(stem + ".safetensors", Safetensors(keys));
    }
  }
  for (int round = 0; round < 100; ++round) {
    const std::string prefix = path().substr(0, random() % 6);
    Names expected;
    std::ranges::copy_if(model, std::back_inserter(expected),
                         [&](const std::string& name) { return name.starts_with(prefix); });
    EXPECT_EQ(List(prefix, 1 + random() % 7), expected) << prefix;
  }
}

}  // namespace
}  // namespace tensorslice::test
