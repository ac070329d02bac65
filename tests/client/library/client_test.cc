// The client library against a real server on loopback.
#include "tensorslice/client.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <future>
#include <latch>
#include <numeric>
#include <thread>
#include <vector>

#include "server/server.h"
#include "support/status.h"
#include "tensorslice/cpu_backend.h"
#include "wire/process.h"

namespace tensorslice {
namespace {

using test::Fails;
using test::IsOk;
using test::Must;
using testing::ElementsAre;

constexpr Range kEndless{0, int64_t{1} << 55U, 1};

std::vector<int32_t> Iota(size_t count, int32_t first = 0) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TensorView View(const std::vector<int32_t>& values, Shape shape = {}) {
  if (shape.empty()) shape = {std::ssize(values)};
  return Must(TensorView::Make(DataType::kInt32, shape, std::as_bytes(std::span(values))));
}

std::vector<int32_t> Values(const Tensor& tensor) {
  return {tensor.values<int32_t>().begin(), tensor.values<int32_t>().end()};
}

Receiver Discard() {
  return {.on_chunk = [](const Chunk&) { return absl::OkStatus(); }};
}

class ClientTest : public testing::Test {
 protected:
  ClientTest() {
    wire::PrepareProcess();
    directory_ = testing::TempDir() + "client-test-XXXXXX";
    EXPECT_NE(mkdtemp(directory_.data()), nullptr);
    StartServer();
    client_.emplace(address_);
  }

  ~ClientTest() override { std::filesystem::remove_all(directory_); }

  // The second time, on the same port.
  void StartServer() {
    server_ = Must(server::Server::Start({.listen = address_,
                                          .threads = 2,
                                          .spool_directory = directory_,
                                          .store = {.directory = directory_, .writable = true}},
                                         backend_, log_));
    address_ = server_->address();
  }

  // Downloads "big" with `interruption` after its first chunk.
  absl::StatusOr<std::vector<int32_t>> Download(const Client& client,
                                                std::function<void()> interruption) {
    std::vector<int32_t> received;
    const auto on_chunk = [&](const Chunk& chunk) {
      EXPECT_EQ(chunk.byte_offset, received.size() * sizeof(int32_t));
      const auto* values = reinterpret_cast<const int32_t*>(chunk.bytes.data());
      received.insert(received.end(), values, values + chunk.bytes.size() / sizeof(int32_t));
      if (interruption) std::exchange(interruption, nullptr)();
      return absl::OkStatus();
    };
    const auto done = client.Stream(Batch::Of(Stored{"big"}, Index{}), {.on_chunk = on_chunk});
    if (!done.ok()) return done.status();
    return received;
  }

  // More than the sockets and gRPC buffer between them.
  static std::vector<int32_t> Big() { return Iota(size_t{12} << 20U); }

  std::string directory_;
  std::string address_ = "127.0.0.1:0";
  CpuBackend backend_;
  server::Log log_{server::LogLevel::kError, server::LogFormat::kText};
  std::unique_ptr<server::Server> server_;
  std::optional<Client> client_;
};

TEST_F(ClientTest, SlicesInEveryDialect) {
  const std::vector<int32_t> values = Iota(12);
  const TensorView matrix = View(values, {3, 4});
  const auto slice = [&](const auto& how) { return Values(Must(client_->Slice(matrix, how))); };
  EXPECT_THAT(slice("-1, ::-2"), ElementsAre(11, 9));
  EXPECT_THAT(slice(Index{IndexList{2, 0}, 1}), ElementsAre(9, 1));
  EXPECT_THAT(
      slice(StridedSlice{.begin = {1, 2}, .end = {0, 0}, .end_mask = 2, .shrink_axis_mask = 1}),
      ElementsAre(6, 7));
  EXPECT_THAT(slice(OnnxSlice{{-9}, {-99}, {1}, {-1}}), ElementsAre(0, 4, 8));
  EXPECT_THAT(slice(ArmSlice{{3, 1}, {-1, -1}}), ElementsAre(7, 11));
  EXPECT_THAT(Values(Must(client_->Generate({5, 0, -2, DataType::kInt32}))), ElementsAre(5, 3, 1));
}

// Sizes on both sides of each change of call, and of the server's change to spooling.
TEST_F(ClientTest, AnySizeOfInputAndResult) {
  for (const size_t count : {0, 1, 16384, 16385, 262144, 262145, 5000000}) {
    const std::vector<int32_t> values = Iota(count);
    Progress last;
    const Tensor reversed = Must(client_->Slice(
        View(values), "::-1", {.on_progress = [&](const Progress& now) { last = now; }}));
    EXPECT_TRUE(Values(reversed) == std::vector(values.rbegin(), values.rend())) << count;
    EXPECT_THAT((std::vector{last.sent, last.to_send, last.received, last.to_receive}),
                testing::Each(count * 4));
  }
}

TEST_F(ClientTest, SendsColumnMajorBigEndianViewsAsTheyRead) {
  const std::vector<uint8_t> bytes = {0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6};
  const Layout layout{Must(TensorSpec::Make(DataType::kInt16, {2, 3})), AxisOrder::kColumnMajor,
                      std::endian::big};
  const TensorView view = Must(TensorView::Make(layout, std::as_bytes(std::span(bytes))));
  const Tensor result = Must(client_->Slice(view, ""));
  EXPECT_TRUE(std::ranges::equal(result.values<int16_t>(), std::vector{1, 2, 3, 4, 5, 6}));
}

TEST_F(ClientTest, RunIntoPacksResultsAndRefusesASmallBufferUntouched) {
  const std::vector<int32_t> values = Iota(5);
  const Batch batch{{View(values)},
                    {{Index{Slice{3}}}, {Index{Slice{0, 0}}}, {Range{7, 9, 1, DataType::kInt32}}}};
  std::vector<int32_t> out(5, -1);
  const auto bytes = std::as_writable_bytes(std::span(out));
  EXPECT_TRUE(Fails(client_->RunInto(batch, bytes.first(15)), ErrorReason::kSizeMismatch, "16"));
  EXPECT_THAT(out, testing::Each(-1));
  EXPECT_EQ(Must(client_->RunInto(batch, bytes)).results.size(), 3);
  EXPECT_THAT(out, ElementsAre(3, 4, 7, 8, -1));
}

TEST_F(ClientTest, ChunksAreWholeAlignedElementsOfOneResult) {
  const Batch batch{.operations = {{Range{0, 3, 1, DataType::kInt8}}, {Range{0, 400000, 1}}}};
  int manifests = 0;
  int64_t next = 0;
  const auto on_manifest = [&](const Manifest&) {
    ++manifests;
    return absl::OkStatus();
  };
  const auto on_chunk = [&](const Chunk& chunk) {
    EXPECT_EQ(manifests, 1);
    if (chunk.result == 0) return absl::OkStatus();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(chunk.bytes.data()) % 8 + chunk.bytes.size() % 8, 0);
    EXPECT_EQ(*reinterpret_cast<const int64_t*>(chunk.bytes.data()), next);
    next += std::ssize(chunk.bytes) / 8;
    return absl::OkStatus();
  };
  EXPECT_TRUE(IsOk(client_->Stream(batch, {on_manifest, on_chunk})));
  EXPECT_EQ(next, 400000);
}

TEST_F(ClientTest, ErrorsKeepTheirDetailsAndValidateGivesTheSame) {
  const std::vector<int32_t> values = Iota(1000000);
  const Batch batch{{View(values)}, {{Index{0}}, {Index{1000000}}}};
  const absl::Status error = client_->Run(batch).status();
  EXPECT_TRUE(absl::IsOutOfRange(error));
  EXPECT_TRUE(
      (DetailsOf(error) ==
       ErrorDetails{
           .reason = ErrorReason::kIndexOutOfRange, .operation = 1, .index = 1000000, .axis = 0}));
  const Batch list{{View(values)}, {{Index{IndexList{5, 6, -1000001}}}}};
  const ErrorDetails in_list = DetailsOf(client_->Run(list).status());
  EXPECT_EQ(in_list.index, -1000001);
  EXPECT_EQ(in_list.entry, 2);
  EXPECT_EQ(client_->Validate(batch).status(), error);

  const Batch outline = Batch::Of(View(values).spec(), Index{Slice{.step = 3}});
  EXPECT_THAT(Must(client_->Validate(outline)).results[0].shape(), ElementsAre(333334));
  EXPECT_TRUE(Fails(client_->Run(outline), ErrorReason::kMalformedMessage, "Validate"));
  EXPECT_TRUE(Fails(client_->Info("\xff"), ErrorReason::kInvalidName, "UTF-8"));
  EXPECT_TRUE(Fails(client_->Generate(kEndless), ErrorReason::kOutOfResources, "allocate"));
}

TEST_F(ClientTest, DeadlinesStopsAndReceiversEndACall) {
  const Batch endless = Batch::Of(kEndless);
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      client_->Stream(endless, Discard(), {.timeout = absl::Milliseconds(50)}).status()));

  std::stop_source stop;
  std::latch flowing(1);
  std::once_flag once;
  const std::jthread stopper([&] {
    flowing.wait();
    stop.request_stop();
  });
  const CallOptions options{.stop = stop.get_token(), .on_progress = [&](const Progress& now) {
                              if (now.received > 0)
                                std::call_once(once, [&] { flowing.count_down(); });
                            }};
  EXPECT_TRUE(absl::IsCancelled(client_->Stream(endless, Discard(), options).status()));
  EXPECT_TRUE(absl::IsCancelled(client_->Generate({0, 1, 1}, options).status()));

  const Receiver full{.on_chunk = [](const Chunk&) { return absl::UnavailableError("full"); }};
  EXPECT_EQ(client_->Stream(endless, full).status(), absl::UnavailableError("full"));
  EXPECT_TRUE(IsOk(client_->CheckHealth()));
}

TEST_F(ClientTest, BlockingAndAsynchronousCallsFromManyThreads) {
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int32_t thread = 0; thread < 6; ++thread) {
    threads.emplace_back([this, thread] {
      for (int32_t first = thread * 100; first < thread * 100 + 20; ++first) {
        const Range range{first, first + 30000, 1, DataType::kInt32};
        std::promise<absl::StatusOr<Results>> tensors;
        std::promise<absl::Status> filled;
        std::vector<int32_t> out(30000);
        client_->RunAsync(Batch::Of(range), {},
                          [&](auto done) { tensors.set_value(std::move(done)); });
        client_->RunIntoAsync(Batch::Of(range), std::as_writable_bytes(std::span(out)), {},
                              [&](const auto& done) { filled.set_value(done.status()); });
        const std::vector<int32_t> expected = Iota(30000, first);
        EXPECT_TRUE(Values(Must(client_->Generate(range))) == expected);
        EXPECT_TRUE(Values(Must(tensors.get_future().get()).tensors[0]) == expected);
        EXPECT_TRUE(filled.get_future().get().ok() && out == expected);
      }
    });
  }
}

TEST_F(ClientTest, DestructionCancelsAsynchronousCallsAndWaitsForThem) {
  int cancelled = 0;
  for (int i = 0; i < 10; ++i) {
    client_->StreamAsync(Batch::Of(kEndless), Discard(), {}, [&](const auto& done) {
      if (absl::IsCancelled(done.status())) ++cancelled;
    });
  }
  client_.reset();
  EXPECT_EQ(cancelled, 10);
}

TEST_F(ClientTest, StoresListsAndRemoves) {
  const TensorInfo first = Must(client_->Put("a/b", View(Iota(6), {2, 3})));
  EXPECT_TRUE(Must(client_->Info("a/b")) == first);
  EXPECT_TRUE(Must(client_->List({.prefix = "a/"})).tensors == std::vector{first});
  const Results read = Must(client_->Run(Batch::Of(Stored{"a/b"}, Index{1})));
  EXPECT_THAT(Values(read.tensors[0]), ElementsAre(3, 4, 5));
  EXPECT_THAT(read.source_versions, ElementsAre(first.version));

  EXPECT_TRUE(Fails(client_->Put("a/b", View(Iota(1))), ErrorReason::kAlreadyExists));
  const TensorInfo second = Must(client_->Put("a/b", View(Iota(0)), {.if_version = first.version}));
  EXPECT_TRUE(
      Fails(client_->Slice(Stored{"a/b", first.version}, ""), ErrorReason::kVersionMismatch));
  EXPECT_TRUE(Fails(client_->Remove({"a/b", first.version}), ErrorReason::kVersionMismatch));
  EXPECT_TRUE(IsOk(client_->Remove({"a/b", second.version})));
  EXPECT_TRUE(Fails(client_->Info("a/b"), ErrorReason::kNotFound));
}

TEST_F(ClientTest, AStopBeforeTheLastMessageStoresNothing) {
  std::stop_source stop;
  const auto on_progress = [&](const Progress& now) {
    if (now.sent == now.to_send) stop.request_stop();
  };
  const auto stored = client_->Put("a", View(Iota(600000)), {},
                                   {.stop = stop.get_token(), .on_progress = on_progress});
  EXPECT_TRUE(absl::IsCancelled(stored.status()));
  server_.reset();
  StartServer();
  EXPECT_TRUE(Fails(client_->Info("a"), ErrorReason::kNotFound));
}

TEST_F(ClientTest, ALargeResultAfterManySmallOnesOfTheSameTensor) {
  const std::vector<int32_t> values = Iota(size_t{2} << 20U);
  ASSERT_TRUE(IsOk(client_->Put("a", View(values))));
  for (const auto& [index, count] : {std::pair(":100000", 100000), std::pair(":", 2 << 20)}) {
    for (int32_t i = 0; i < 20; ++i) {
      EXPECT_THAT(Values(Must(client_->Slice(Stored{"a"}, Index{i}))), ElementsAre(i));
    }
    EXPECT_TRUE(Values(Must(client_->Slice(Stored{"a"}, index))) == Iota(count));
  }
}

TEST_F(ClientTest, AListOfAddressesNeedsOnlyOneThatAnswers) {
  const std::string absent = "unix:" + directory_ + "/absent";
  for (int i = 0; i < 8; ++i) {
    EXPECT_TRUE(
        IsOk(Client(absl::StrFormat("%s, %s,%s", absent, address_, absent)).GetServerInfo()));
    EXPECT_TRUE(Fails(Client(absl::StrFormat("%s,%s", absent, address_)).Remove({"a"}),
                      ErrorReason::kNotFound));
  }
  const Client nowhere(absent + "," + absent, {.resume_window = absl::InfiniteDuration()});
  EXPECT_TRUE(absl::IsUnavailable(nowhere.GetServerInfo().status()));
}

TEST_F(ClientTest, AnAnsweredClientWaitsForARestartUnlessStoppedOrRemoving) {
  ASSERT_TRUE(IsOk(client_->Put("a", View(Iota(1)))));
  server_.reset();
  EXPECT_TRUE(absl::IsUnavailable(client_->Remove({"a"})));

  std::stop_source stop;
  int attempts = 0;
  const auto stop_at_third = [&](const Progress&) {
    if (++attempts == 3) stop.request_stop();
  };
  EXPECT_TRUE(absl::IsCancelled(
      client_->Info("a", {.stop = stop.get_token(), .on_progress = stop_at_third}).status()));

  attempts = 0;
  const auto restart_at_third = [&](const Progress&) {
    if (++attempts == 3) StartServer();
  };
  EXPECT_TRUE(IsOk(client_->Info("a", {.on_progress = restart_at_third})));
}

TEST_F(ClientTest, AHeaderThatIsNotPrintableIsRefusedAndNotShown) {
  EXPECT_TRUE(
      Fails(client_->GetServerInfo({.request_id = "a\nb"}), ErrorReason::kMalformedMessage));
  const absl::Status error = Client(address_, {.token = "secret\n"}).GetServerInfo().status();
  EXPECT_TRUE(Fails(error, ErrorReason::kMalformedMessage, "authorization"));
  EXPECT_THAT(error.ToString(), testing::Not(testing::HasSubstr("secret")));
}

TEST_F(ClientTest, ABrokenDownloadResumes) {
  const std::vector<int32_t> big = Big();
  ASSERT_TRUE(IsOk(client_->Put("big", View(big))));
  const auto restart = [this] {
    server_.reset();
    StartServer();
  };
  EXPECT_TRUE(Must(Download(*client_, restart)) == big);
}

TEST_F(ClientTest, ABrokenDownloadNeverMixesVersions) {
  const std::vector<int32_t> big = Big();
  ASSERT_TRUE(IsOk(client_->Put("big", View(big))));
  const auto restart_and_replace = [&] {
    server_.reset();
    StartServer();
    EXPECT_TRUE(IsOk(Client(address_).Put("big", View(big), {.replace = true})));
  };
  EXPECT_TRUE(Fails(Download(*client_, restart_and_replace), ErrorReason::kVersionMismatch));
}

TEST_F(ClientTest, ABrokenDownloadFailsIfTheServerStaysAway) {
  ASSERT_TRUE(IsOk(client_->Put("big", View(Big()))));
  const Client impatient(address_, {.resume_window = absl::Milliseconds(100)});
  const absl::Status error = Download(impatient, [this] { server_.reset(); }).status();
  EXPECT_TRUE(absl::IsUnavailable(error)) << error;
  EXPECT_THAT(std::string(error.message()), testing::HasSubstr(address_));
}

}  // namespace
}  // namespace tensorslice
