// The hand-written parts of the codec against the generated code.
#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "support/status.h"
#include "wire/convert.h"
#include "wire/message.h"
#include "wire/payload.h"
#include "wire/status.h"

namespace tensorslice::wire {
namespace {

using test::Fails;
using test::IsOk;
using test::Must;

std::string RandomBytes(std::mt19937& random, size_t size) {
  std::string bytes(size, '\0');
  std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
  return bytes;
}

SharedBytes Share(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return {owner, std::as_writable_bytes(std::span(*owner))};
}

// `bytes` in pieces of random sizes, some of them empty.
std::vector<ByteCursor::Piece> Scatter(std::mt19937& random, const std::string& bytes) {
  std::vector<ByteCursor::Piece> pieces;
  for (auto rest = std::as_bytes(std::span(bytes)); !rest.empty();) {
    pieces.push_back(rest.first(std::min<size_t>(rest.size(), random() % 9)));
    rest = rest.subspan(pieces.back().size());
  }
  return pieces;
}

std::string Gather(ByteCursor cursor) {
  std::string bytes(cursor.size(), '\0');
  cursor.CopyTo(reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

TEST(Payload, StreamRepliesHaveTheGeneratedCodesBytes) {
  std::mt19937 random(1);
  for (const size_t size : {0, 1, 127, 128, 4095, 4096, 16384, 70000}) {
    for (const int64_t offset : {int64_t{0}, int64_t{300}, int64_t{5} << 32U}) {
      v1::StreamResponse expected;
      if (offset == 0) expected.mutable_manifest()->add_source_versions("v");
      const std::string data = RandomBytes(random, size);
      if (size > 0) {
        expected.mutable_chunk()->set_offset(offset);
        expected.mutable_chunk()->set_data(data);
      }
      const ReceivedBytes encoded(
          EncodeStreamReply(offset == 0 ? &expected.manifest() : nullptr, offset, Share(data)));
      EXPECT_EQ(Gather(encoded.cursor()), expected.SerializeAsString());
    }
  }
}

TEST(Payload, LargeDataIsLentAndKeptAliveByTheMessage) {
  SharedBytes data = Share(std::string(100000, 'x'));
  const std::weak_ptr<void> owner = data.owner;
  const auto* address = reinterpret_cast<const uint8_t*>(data.bytes.data());
  {
    std::vector<grpc::Slice> slices;
    ASSERT_TRUE(EncodeStreamReply(nullptr, 0, data).Dump(&slices).ok());
    data = {};
    EXPECT_EQ(slices.back().begin(), address);
    EXPECT_FALSE(owner.expired());
  }
  EXPECT_TRUE(owner.expired());
}

TEST(Payload, DecodingAgreesWithTheGeneratedParserOnDamagedReplies) {
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    v1::StreamResponse reply;
    reply.mutable_manifest()->add_results()->add_shape(round);
    reply.mutable_chunk()->set_offset(static_cast<int64_t>(random()));
    reply.mutable_chunk()->set_data(RandomBytes(random, random() % 20));
    // Fields 9 to 12, one of each wire type, are from a newer server.
    std::string bytes = reply.SerializeAsString() +
                        "\x48\x01\x51"
                        "12345678"
                        "\x5a\x02hi\x65"
                        "1234";
    if (round % 2 == 0) bytes += bytes;
    if (round % 3 == 1) bytes.resize(random() % bytes.size());
    const auto pieces = Scatter(random, bytes);
    const absl::StatusOr<StreamReply> decoded = DecodeStreamReply(ByteCursor(pieces));

    ASSERT_EQ(decoded.ok(), reply.ParseFromString(bytes)) << round;
    if (!decoded.ok()) continue;
    ++accepted;
    EXPECT_EQ(decoded->offset, reply.chunk().offset());
    EXPECT_EQ(Gather(decoded->data), reply.chunk().data());
    EXPECT_EQ(decoded->manifest.value_or(v1::Manifest()).SerializeAsString(),
              reply.manifest().SerializeAsString());
  }
  EXPECT_GT(accepted, 2000);
  EXPECT_LT(accepted, 3000);
}

TEST(Payload, OddEncodingsFareAsWithTheGeneratedParser) {
  using namespace std::string_literals;
  const auto groups = [](size_t depth) {
    return std::string(depth, '\x4b') + std::string(depth, '\x4c');
  };
  const std::vector<std::pair<std::string, bool>> cases = {
      {"\xc8\x80\x80\x80\x00\x01"s, true},       // A tag of five bytes,
      {"\xc8\x80\x80\x80\x80\x00\x01"s, false},  // and of six.
      {"\x4a\x80\x80\x80\x80\x00"s, true},       // A length of five bytes,
      {"\x4a\x80\x80\x80\x80\x80\x00"s, false},  // and of six.
      {"\x4b\x12\x01x\x4c", true},               // A group, whose fields are not the message's.
      {"\x4b\x54", false},                       // One that another's end closes.
      {"\x4b", false},
      {"\x4c", false},
      {groups(99), true},
      {groups(101), false},
      {groups(1'000'000), false}};
  const auto accepts = [](const std::string& bytes) {
    const auto decoded = DecodeStreamReply(ByteCursor(std::as_bytes(std::span(bytes))));
    EXPECT_EQ(decoded.ok(), v1::StreamResponse().ParseFromString(bytes));
    EXPECT_TRUE(!decoded.ok() || decoded->data.empty());
    return decoded.ok();
  };
  const auto within = [](int field, const std::string& bytes) {
    v1::StreamResponse reply;
    v1::StreamResponse::GetReflection()->MutableUnknownFields(&reply)->AddLengthDelimited(field,
                                                                                          bytes);
    return reply.SerializeAsString();
  };
  for (const auto& [bytes, valid] : cases) {
    SCOPED_TRACE(testing::PrintToString(bytes.substr(0, 8)));
    EXPECT_EQ(accepts(bytes), valid);
    EXPECT_EQ(accepts(within(v1::StreamResponse::kManifestFieldNumber, bytes)), valid);
    EXPECT_EQ(accepts(within(v1::StreamResponse::kChunkFieldNumber, bytes)), valid);
  }
  EXPECT_TRUE(accepts(groups(100)));
  EXPECT_FALSE(accepts(within(v1::StreamResponse::kManifestFieldNumber, groups(100))));
  EXPECT_FALSE(accepts(within(v1::StreamResponse::kChunkFieldNumber, groups(100))));
}

TEST(Payload, RunReplyJoinsPartsAndKnowsItsSize) {
  std::mt19937 random(3);
  Manifest manifest{.source_versions = {"", "abc"}};
  for (const int64_t length : {0, 3, 9000, 0, 1, 5000}) {
    manifest.results.push_back(Must(TensorSpec::Make(DataType::kInt16, {length})));
  }
  const std::string all = RandomBytes(random, Must(manifest.ByteCount()));
  const std::vector parts{Share(all.substr(0, 6)), Share(all.substr(6, 10000)),
                          Share(all.substr(10006))};
  const grpc::ByteBuffer encoded = EncodeRunReply(manifest, parts);
  EXPECT_EQ(encoded.Length(), RunReplyBytes(manifest));

  v1::RunResponse reply;
  ASSERT_TRUE(IsOk(ParseRequest(encoded, reply)));
  EXPECT_EQ(reply.source_versions(1), "abc");
  std::string joined;
  for (int i = 0; i < reply.results_size(); ++i) {
    EXPECT_EQ(Must(FromProto(reply.results(i))).spec(), manifest.results[i]);
    joined += reply.results(i).data();
  }
  EXPECT_EQ(joined, all);
}

TEST(Payload, AnUnknownFieldIsBlamedOnItsEntry) {
  v1::RunRequest request;
  v1::Batch& batch = *request.mutable_batch();
  for (int i = 0; i < 4; ++i) {
    batch.add_sources()->mutable_stored();
    batch.add_operations()->mutable_index();
  }
  const std::string field_15 = "\x78\x01";
  v1::RunRequest parsed;
  ASSERT_TRUE(batch.mutable_operations(1)->mutable_index()->ParseFromString(field_15));
  EXPECT_EQ(DetailsOf(ParseRequest(Serialize(request), parsed)).operation, 1);
  ASSERT_TRUE(batch.mutable_sources(2)->ParseFromString(field_15));
  const ErrorDetails first = DetailsOf(ParseRequest(Serialize(request), parsed));
  EXPECT_EQ(first.source, 2);
  EXPECT_EQ(first.operation, std::nullopt);
}

TEST(Payload, ADataRequestHoldsDataAlone) {
  const std::string twice = "\x12\x01x\x12\x01y";
  EXPECT_EQ(Gather(DecodeDataRequest(ByteCursor(std::as_bytes(std::span(twice)))).value()), "y");
  const ReceivedBytes encoded(EncodeDataRequest(Share("hello")));
  EXPECT_EQ(Gather(DecodeDataRequest(encoded.cursor()).value()), "hello");
  v1::UploadRequest request;
  ASSERT_TRUE(request.ParseFromString(Gather(encoded.cursor())));
  EXPECT_EQ(request.data(), "hello");

  for (const std::string other : {"", "\x0a\x01x", "\x12\x01x\x48\x01", "\x12\x05x"}) {
    EXPECT_FALSE(DecodeDataRequest(ByteCursor(std::as_bytes(std::span(other)))));
  }
}

TEST(Convert, EveryKindOfOperationSurvives) {
  Batch batch{.sources = {Stored{"a", "v"}}};
  const int64_t lowest = std::numeric_limits<int64_t>::min();
  for (const SliceOperation& slice : std::vector<SliceOperation>{
           Index{},
           Index{lowest, Slice{0, {}, -2}, Slice{{}, 0}, Ellipsis{}, NewAxis{}, IndexList{}},
           StridedSlice{{1}, {2}, {3}, 4, 5, 6, 7, ~uint64_t{0}}, OnnxSlice{{1}, {2}, {3}, {4}},
           ArmSlice{{1}, {2, 3}}}) {
    batch.operations.push_back({slice, 7});
  }
  batch.operations.push_back(
      {Range{lowest, ~uint64_t{0}, 0.5, DataType::kBfloat16, Framework::kPytorch}});
  const v1::Batch message = Must(ToProto(batch, nullptr));
  EXPECT_EQ(message.operations(5).range().data_type(), v1::DATA_TYPE_BFLOAT16);
  EXPECT_EQ(message.operations(5).range().like(), v1::FRAMEWORK_PYTORCH);
  // An index arrives as the first step of a chain.
  Operation& indexed = batch.operations[1];
  indexed = {Index(), 7, {IndexStep::Of(std::get<Index>(std::get<SliceOperation>(indexed.kind)))}};
  EXPECT_TRUE(Must(FromProto(message)).operations == batch.operations);
}

TEST(Convert, AListTravelsInTheNarrowestTypeThatHoldsIt) {
  const auto bytes_per_entry = [](int64_t position) {
    const Index index{IndexList{0, position}};
    const v1::Batch message = Must(ToProto(Batch::Of(Stored{"a"}, index), nullptr));
    EXPECT_TRUE(Must(FromProto(message)).operations[0].steps == Steps{IndexStep::Of(index)});
    return message.operations(0).index().terms(0).array().data().size() / 2;
  };
  for (const auto& [highest, bytes] :
       std::vector<std::pair<int64_t, size_t>>{{INT8_MAX, 1}, {INT16_MAX, 2}, {INT32_MAX, 4}}) {
    EXPECT_EQ(bytes_per_entry(highest), bytes);
    EXPECT_EQ(bytes_per_entry(-highest - 1), bytes);
    EXPECT_EQ(bytes_per_entry(highest + 1), 2 * bytes);
    EXPECT_EQ(bytes_per_entry(-highest - 2), 2 * bytes);
  }
  EXPECT_EQ(bytes_per_entry(INT64_MIN), 8);
}

TEST(Convert, ALongManifestIsCutIntoBoundedParts) {
  const Manifest manifest{std::vector<std::string>(300, "version"),
                          std::vector(500, Must(TensorSpec::Make(DataType::kBool, {1, 2, 3})))};
  Manifest joined;
  for (const v1::Manifest& part : ToProto(manifest, 1000)) {
    EXPECT_LT(part.ByteSizeLong(), 1100);
    ASSERT_TRUE(IsOk(AppendPart(part, joined)));
  }
  EXPECT_TRUE(joined == manifest);
}

TEST(Status, DetailsSurviveAndLongTextIsCut) {
  const ErrorDetails details{ErrorReason::kDamagedFile, 3, 0};
  const absl::Status sent = WithDetails(absl::DataLossError(std::string(9000, 'x')), details);
  const absl::Status received = FromGrpc(ToGrpc(sent));
  EXPECT_TRUE(Fails(received, ErrorReason::kDamagedFile, "xxx..."));
  EXPECT_EQ(received.code(), absl::StatusCode::kDataLoss);
  EXPECT_TRUE(DetailsOf(received) == details);
  EXPECT_LT(received.message().size(), 1100);
}

}  // namespace
}  // namespace tensorslice::wire
