#include <gtest/gtest.h>

#include <malloc.h>

#include <random>

#include "core/format/handmade.h"
#include "format/formats.h"
#include "format/npy.h"
#include "format/readers.h"
#include "format/safetensors.h"
#include "support/status.h"

namespace tensorslice::format {
namespace {

using enum DataType;
using enum ErrorReason;
using test::Fails;
using test::IsOk;
using test::Must;
using test::Npy;
using test::RawNpy;
using test::RawSafetensors;

HeaderSource In(std::string_view file) { return HeaderSource(std::as_bytes(std::span(file))); }

absl::StatusOr<StoredTensor> At(const Contents& contents, std::string_view key) {
  const Contents::Entry* entry = contents.Find(key);
  return entry != nullptr ? contents.TensorOf(*entry) : absl::NotFoundError("no such key");
}

TensorSpec Spec(DataType type, const Shape& shape) { return Must(TensorSpec::Make(type, shape)); }

std::string Zeros(size_t count) { return std::string().append(count, '\0'); }

std::string Repeat(std::string_view text, int count) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

TEST(Npy, ReadsEveryVersionAndOrder) {
  for (const char version : {'\1', '\2', '\3'}) {
    const std::string file = Npy(">c8", "(2, 3)", Zeros(48), true, version);
    const StoredTensor tensor = Must(ParseNpy(In(file)));
    EXPECT_EQ(tensor.layout.spec, Spec(kComplex64, {2, 3}));
    EXPECT_EQ(tensor.layout.axis_order, AxisOrder::kColumnMajor);
    EXPECT_EQ(tensor.layout.byte_order, std::endian::big);
    EXPECT_EQ(tensor.byte_offset, std::ssize(file) - 48);
  }
}

TEST(Npy, ReadsEverySpellingOfAHeader) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{'shape': (), 'fortran_order': False, 'descr': '<f8'}", "float64 ()"},
      {"{'descr': '<f2', 'fortran_order': False, 'shape': (3,), }    \n", "float16 (3,)"},
      {"{'descr': '=i2', 'fortran_order': False, 'shape': (2L, 2L), }", "int16 (2, 2)"},
      {R"({"descr":"|b1","shape":(0,5,),"fortran_order":True})", "bool (0, 5)"},
      {" { 'descr' : 'u1' ,\n'fortran_order' : False , 'shape' : ( 8 , 1 ) } ", "uint8 (8, 1)"},
  };
  for (const auto& [header, expected] : cases) {
    const Layout layout = Must(ParseNpy(In(RawNpy(header, Zeros(8))))).layout;
    EXPECT_EQ(layout.spec.ToString(), expected);
    EXPECT_EQ(layout.byte_order, std::endian::little);
  }
}

TEST(Npy, RefusesTypesByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"|O", "object"},         {"<U0", "length"},       {"|S999999999", "length"},
      {"<M8[5s]", "multiples"}, {"<f16", "long double"}, {"<V2", "bfloat16"},
      {"<f1", "float8"},        {"<i3", "'<i3'"},
  };
  for (const auto& [descr, words] : cases) {
    EXPECT_TRUE(Fails(ParseNpy(In(Npy(descr, "(1,)", Zeros(16)))), kUnsupportedType, words));
  }
  EXPECT_TRUE(Fails(ParseNpy(In(RawNpy("{'descr': [('x', '|O')], 'shape': ()}", Zeros(4)))),
                    kUnsupportedType, "object"));
}

TEST(Npy, NamesTheDamage) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {std::string(test::kLfsPointer), "Git LFS pointer"},
      {"<!DOCTYPE html><html>", "web page"},
      {"PK\3\4 and so on", ".npz"},
      {Npy("<f4", "(1,)", Zeros(4), false, 4), "version 4"},
      {Npy("<f4", "(2,)", Zeros(7)), "cut short"},
      {Npy("<f4", "(-1,)", Zeros(4)), "negative"},
      {Npy("<f4", "(4611686018427387904, 2)", ""), "overflows"},
      {Npy("|u1", "(9223372036854775807,)", ""), "cut short"},
      {Npy("<f4", "(99999999999999999999,)", ""), "an axis length"},
      {Npy("<f4", "(1 1)", Zeros(4)), "expected ',' or ')'"},
      {RawNpy("{'descr': '<f4', 'shape': ()}", Zeros(4)), "'fortran_order'"},
      {RawNpy("{'a\nb': 1}", ""), "'a\\x0ab'"},
  };
  for (const auto& [file, words] : cases) {
    EXPECT_TRUE(Fails(ParseNpy(In(file)), kDamagedFile, words));
  }
}

TEST(Npy, StatesItsLimits) {
  EXPECT_TRUE(IsOk(ParseNpy(In(Npy("|u1", "(" + Repeat("1,", 32) + ")", "x")))));
  EXPECT_TRUE(
      Fails(ParseNpy(In(Npy("|u1", "(" + Repeat("1,", 33) + ")", "x"))), kLimitExceeded, "32"));
  EXPECT_TRUE(Fails(ParseNpy(In(RawNpy(Zeros(kMaxNpyHeaderBytes + 1), "", 2))), kLimitExceeded));
}

TEST(Npy, WritesWhatNumpyWrites) {
  std::string dictionary = "{'descr': '<i4', 'fortran_order': False, 'shape': (2, 3), }";
  dictionary.resize(117, ' ');
  EXPECT_EQ(Must(EncodeNpyHeader(Spec(kInt32, {2, 3}))), RawNpy(dictionary + "\n", ""));
}

TEST(Safetensors, PlacesEachTensor) {
  const std::string json =
      R"({"b":{"data_offsets":[8,10],"shape":[],"dtype":"BF16","new":[{"shape":1}]},)"
      R"("__metadata__":{"format":"pt"},"a/\u00e9":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
      R"("":{"dtype":"F8_E4M3","shape":[0,3],"data_offsets":[10,10]}}   )";
  Metadata metadata;
  const Contents header =
      Must(ReadSafetensorsAndMetadata(In(RawSafetensors(json, Zeros(10))), metadata));
  ASSERT_EQ(header.From().size(), 3U);
  EXPECT_EQ(Must(At(header, "a/é")).layout.spec, Spec(kFloat32, {2}));
  EXPECT_EQ(Must(At(header, "a/é")).byte_offset, 8 + std::ssize(json));
  EXPECT_EQ(Must(At(header, "b")).layout.spec, Spec(kBfloat16, {}));
  EXPECT_EQ(Must(At(header, "b")).byte_offset, 16 + std::ssize(json));
  EXPECT_EQ(Must(At(header, "")).layout.spec, Spec(kFloat8E4m3fn, {0, 3}));
  EXPECT_EQ(metadata, (Metadata{{"format", "pt"}}));

  for (const char* empty : {"{}", R"({"__metadata__":{}})", R"({"__metadata__":null})"}) {
    EXPECT_TRUE(Must(ReadSafetensors(In(RawSafetensors(empty, "")))).From().empty());
  }
}

TEST(Safetensors, ABadTensorSparesItsNeighbour) {
  const std::vector<std::tuple<std::string, ErrorReason, std::string>> cases = {
      {R"("dtype":"F6_E2M3","shape":[4],"data_offsets":[0,3])", kUnsupportedType, "'F6_E2M3'"},
      {R"("dtype":"F32","shape":[2],"data_offsets":[0,4])", kDamagedFile, "span 4 bytes"},
      {R"("dtype":"U8","shape":[1],"data_offsets":[2,1])", kDamagedFile, "'data_offsets'"},
      {R"("dtype":"U8","shape":[1],"data_offsets":[0,1,2])", kDamagedFile, "'data_offsets'"},
      {R"("dtype":"U8","shape":[-1,1],"data_offsets":[0,1])", kDamagedFile, "'shape'"},
      {R"("dtype":"U8","shape":[[1]],"data_offsets":[0,1])", kDamagedFile, "'shape'"},
      {R"("dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0])", kDamagedFile,
       "span"},
      {R"("dtype":8,"shape":[1],"data_offsets":[0,1])", kDamagedFile, "'dtype'"},
      {R"("dtype":"U8","data_offsets":[0,1],"shape":[1)" + Repeat(",1", 40) + "]", kLimitExceeded,
       "rank"},
      {R"(},"bad":{"dtype":"U8","shape":[1],"data_offsets":[0,1])", kDamagedFile, "twice"},
  };
  for (const auto& [entry, reason, words] : cases) {
    const std::string json =
        R"({"bad":{)" + entry + R"(},"good":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}})";
    const Contents header = Must(ReadSafetensors(In(RawSafetensors(json, Zeros(4)))));
    EXPECT_TRUE(Fails(At(header, "bad"), reason, words));
    EXPECT_TRUE(IsOk(At(header, "good")));
  }
}

TEST(Safetensors, NamesTheDamage) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {std::string(test::kLfsPointer), "Git LFS pointer"},
      {Npy("<f4", "()", Zeros(4)).replace(8, 1, "v"), "not a .safetensors file"},
      {test::Raw<uint64_t>({100'000'001}) + "{}", "allows 100000000"},
      {test::Raw<uint64_t>({100'000'000}) + "{}", "cut short"},
      {RawSafetensors(R"({"a":{)", ""), "JSON is damaged"},
      {RawSafetensors("{\"\xff\":{}}", ""), "\\xff"},
      {RawSafetensors(R"({"a":1})", ""), "'a' is not an object"},
      {RawSafetensors(R"({"a":{"b":)" + Repeat("[", 10000), ""), "nested"},
      {RawSafetensors(R"({"a":{"data_offsets":[0,9223372036854775807]}})", ""), "cut short"},
  };
  for (const auto& [file, words] : cases) {
    EXPECT_TRUE(Fails(ReadSafetensors(In(file)), kDamagedFile, words));
  }
}

TEST(Safetensors, EncodesAnyKeyAndMetadata) {
  const Metadata metadata = {{"a\"", "\\\n"}};
  const std::string header = Must(EncodeSafetensorsHeader("\"é\t", Spec(kInt8, {0}), metadata));
  Metadata parsed;
  EXPECT_TRUE(IsOk(At(Must(ReadSafetensorsAndMetadata(In(header), parsed)), "\"é\t")));
  EXPECT_EQ(parsed, metadata);
  EXPECT_TRUE(Fails(EncodeSafetensorsHeader("__metadata__", Spec(kInt8, {})), kInvalidName));
}

TEST(ShardIndex, ReadsTheWeightMap) {
  const Contents index = Must(ReadShardIndex(
      In(R"({"metadata":{"weight_map":1},"weight_map":{"w":"z","v":"./b//c","w":"a"}})")));
  std::string entries;
  for (const auto& entry : index.From())
    entries.append(entry.key()) += "=" + *index.ShardOf(entry) + " ";
  EXPECT_EQ(entries, "v=b/c w=a ");
  EXPECT_TRUE(Fails(ReadShardIndex(In("[]")), kDamagedFile, "no weight_map"));
  EXPECT_TRUE(Fails(ReadShardIndex(In(R"({"weight_map":["a"]})")), kDamagedFile, "file names"));
  EXPECT_TRUE(Fails(ReadShardIndex(In(R"({"weight_map":{"w":1}})")), kDamagedFile, "file names"));
  EXPECT_TRUE(Fails(ReadShardIndex(In(R"({"weight_map":{)")), kDamagedFile, "JSON"));
  EXPECT_TRUE(Fails(ReadShardIndex(In(test::kLfsPointer)), kDamagedFile, "Git LFS"));
}

TEST(Formats, FileNamesMapToStemsAndBack) {
  const FormatTable formats;
  for (const Format& format : formats.rows()) {
    if (format.suffixes.empty() || &format == &formats.unnamed()) continue;
    const std::vector<std::string> names = formats.FileNamesFor("", "model.fp16", format);
    ASSERT_FALSE(names.empty()) << format.suffixes.front();
    for (const std::string& name : names) {
      const FileName split = formats.Split("", name).value();
      EXPECT_EQ(std::pair(split.format, split.stem), std::pair(&format, std::string("model.fp16")));
    }
  }
  for (const char* name : {"a.npy.gz", "a.json", "a.JPG", ".safetensors.index.fp16.json"}) {
    EXPECT_FALSE(formats.Split("", name)) << name;
  }
  for (const char* name : {".npy", "npy", "a.b.cdf", "a.001", "a.npy.bak"}) {
    const FileName split = formats.Split("", name).value();
    EXPECT_EQ(split.format, &formats.unnamed()) << name;
    EXPECT_EQ(split.stem, name == std::string("a.b.cdf") ? "a.b" : name);
  }
}

TEST(Formats, ParsersReserveWhatTheyKeepAndStopWhenRefused) {
  std::string tensors = "{";
  std::string shards = R"({"weight_map":{)";
  for (int i = 20'000; i >= 0; --i) {
    const char* end = i > 0 ? "," : "}";
    absl::StrAppendFormat(&tensors,
                          R"("%d":{"dtype":"U8","shape":[0,%d%s],"data_offsets":[0,0]}%s)", i,
                          i % 999, Repeat(",1", i % 9), end);
    absl::StrAppendFormat(&shards, R"("%s%d":"%d"%s)", Repeat("k", i % 50), i, i % 999, end);
  }
  for (const auto& [read, file] : {std::pair(&ReadSafetensors, RawSafetensors(tensors, "")),
                                   std::pair(&ReadShardIndex, shards + "}")}) {
    int64_t reserved = 0;
    int64_t limit = INT64_MAX;
    const auto copy = [&file](int64_t offset, std::span<std::byte> out) {
      file.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
      return absl::OkStatus();
    };
    const HeaderSource source(std::ssize(file), copy, [&](int64_t bytes) {
      return (reserved += bytes) <= limit ? absl::OkStatus() : Error(kOverloaded, "no room");
    });
    const auto in_use = [] {
      return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
    };
    const int64_t before = in_use();
    const Contents contents = Must(read(source));
    EXPECT_LE(in_use() - before, reserved);
    EXPECT_EQ(contents.From().size(), 20'001U);
    limit = std::exchange(reserved, 0) / 2;
    EXPECT_TRUE(Fails(read(source), kOverloaded));
  }
}

TEST(Formats, EachTypeRoundTripsOrNamesTheOtherFormat) {
  for (const TypeTraits& traits : kDataTypes) {
    SCOPED_TRACE(traits.name);
    const TensorSpec spec = Spec(traits.type, {3, 1, 2});
    const std::string data = Zeros(spec.byte_count());
    const auto npy = EncodeNpyHeader(spec);
    if (traits.name == "bfloat16" || (traits.name.starts_with("float") && traits.bytes == 1)) {
      EXPECT_TRUE(Fails(npy, kUnsupportedType, "use .safetensors"));
    } else if (traits.type == kFloat128) {
      EXPECT_TRUE(Fails(ParseNpy(In(Must(npy) + data)), kUnsupportedType, "depend on the machine"));
    } else {
      EXPECT_EQ(Must(ParseNpy(In(Must(npy) + data))).layout.spec, spec);
    }
    const auto safetensors = EncodeSafetensorsHeader("t", spec);
    if (traits.type == kComplex128 || traits.type >= kDatetime64) {
      EXPECT_TRUE(Fails(safetensors, kUnsupportedType, "use .npy"));
    } else {
      const auto tensor = Must(At(Must(ReadSafetensors(In(Must(safetensors) + data))), "t"));
      EXPECT_EQ(tensor.layout.spec, spec);
      EXPECT_EQ(tensor.byte_offset % 64, 0);
    }
  }
}

TEST(Formats, EveryProperPrefixIsCutShort) {
  const std::string npy = Npy("<f4", "(2,)", Zeros(8), false, 2);
  for (size_t size = 1; size < npy.size(); ++size) {
    EXPECT_TRUE(Fails(ParseNpy(In(npy.substr(0, size))), kDamagedFile, "cut short")) << size;
  }
  const std::string safetensors = test::Safetensors({"a", "bc"});
  for (size_t size = 1; size < safetensors.size(); ++size) {
    EXPECT_TRUE(Fails(ReadSafetensors(In(safetensors.substr(0, size))), kDamagedFile, "cut short"))
        << size;
  }
}

TEST(Formats, MutantsAreRefusedOrLieWithinTheFile) {
  std::mt19937 random(1);
  const auto mutate = [&](std::string file) {
    constexpr std::string_view kLikely = "0123456789,:()[]{}'\"- \xff";
    for (auto edits = 1 + random() % 2; edits > 0; --edits) {
      file[random() % file.size()] = kLikely[random() % kLikely.size()];
    }
    return file;
  };
  int accepted = 0;
  const auto check = [&](const absl::StatusOr<StoredTensor>& tensor, const std::string& file) {
    if (!tensor.ok()) return;
    ++accepted;
    EXPECT_LE(tensor->byte_offset + tensor->layout.spec.byte_count(), std::ssize(file));
  };
  for (int round = 0; round < 2000; ++round) {
    const std::string npy = mutate(Npy("<i2", "(2, 3)", Zeros(12)));
    check(ParseNpy(In(npy)), npy);
    const std::string safetensors = mutate(test::Safetensors({"a", "bcd"}));
    const auto header = ReadSafetensors(In(safetensors));
    if (!header.ok()) continue;
    for (const auto& entry : header->From()) check(header->TensorOf(entry), safetensors);
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace tensorslice::format
