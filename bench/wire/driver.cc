// The C++ side of the wire benchmark.
//
//   wire-driver idle
//     serves as the do-nothing peer
//   wire-driver SERVER IDLE_PEER BUFFER [STRIPES | AUTHORITY_PEM TOKEN]
//     takes one order a line, and answers each with a line of numbers; results land in the file
//     BUFFER, for checking
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <future>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "absl/strings/str_join.h"
#include "idle_peer.h"
#include "tensorslice/client.h"
#include "wire/process.h"

namespace tensorslice::bench {
namespace {

using Numbers = std::vector<double>;

template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

double Seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::span<std::byte> MapShared(const char* path) {
  const size_t size = std::filesystem::file_size(path);
  void* data =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, open(path, O_RDWR), 0);
  if (data == MAP_FAILED) throw std::runtime_error("cannot map the buffer");
  return {static_cast<std::byte*>(data), size};
}

template <typename T>
T Next(std::istream& order) {
  T value{};
  if (!(order >> value)) throw std::runtime_error("the order is incomplete");
  return value;
}

// NAME INDEX...
Batch NextBatch(std::istream& order) {
  Batch batch{.sources = {Stored{Next<std::string>(order)}}};
  for (std::string index; order >> index;) batch.operations.push_back({Must(ParseIndex(index))});
  return batch;
}

class Driver {
 public:
  Driver(const std::string& server, const std::string& idle_peer, std::span<std::byte> buffer,
         const ClientOptions& options)
      : server_(server),
        client_(server, options),
        call_idle_(ConnectToIdlePeer(idle_peer)),
        buffer_(buffer) {}

  Numbers Obey(std::istream& order) {
    const auto verb = Next<std::string>(order);
    if (verb == "read") return Read(NextBatch(order));
    if (verb == "read-singly") return ReadSingly(NextBatch(order));
    if (verb == "upload") return Upload(Next<int64_t>(order));
    if (verb == "small") return ChooseSmallCall(NextBatch(order));
    if (verb == "beside") return LatenciesBeside(NextBatch(order));
    if (verb == "round-trips") return RoundTrips(Next<int>(order));
    const bool idle = Next<std::string>(order) == "idle";
    const int count = Next<int>(order);
    if (verb == "latencies") return Latencies(idle, count);
    if (verb == "rate") return Rate(idle, count, Next<int>(order));
    throw std::runtime_error("unknown order " + verb);
  }

 private:
  Numbers Read(const Batch& batch) {
    return {Seconds([&] { Must(client_.RunInto(batch, buffer_)); })};
  }

  // One call for each operation.
  Numbers ReadSingly(const Batch& batch) {
    return {Seconds([&] {
      std::span<std::byte> out = buffer_;
      for (const Operation& operation : batch.operations) {
        out =
            out.subspan(Must(Must(client_.RunInto({batch.sources, {operation}}, out)).ByteCount()));
      }
    })};
  }

  // Stores the start of the buffer as "uploaded".
  Numbers Upload(int64_t bytes) {
    const TensorView view = Must(TensorView::Make(DataType::kUint8, {bytes}, buffer_.first(bytes)));
    return {Seconds([&] { Must(client_.Put("uploaded", view)); })};
  }

  // Sets what the orders below ask of tensorslice. Returns the size of its result.
  Numbers ChooseSmallCall(Batch batch) {
    small_ = std::move(batch);
    small_bytes_ = Must(Must(client_.RunInto(small_, buffer_)).ByteCount());
    return {static_cast<double>(small_bytes_)};
  }

  void SmallCall(bool idle, int caller) {
    if (idle) return call_idle_();
    Must(client_.RunInto(small_, buffer_.subspan(caller * small_bytes_)));
  }

  Numbers Latencies(bool idle, int count) {
    Numbers seconds(count);
    for (double& one : seconds) one = Seconds([&] { SmallCall(idle, 0); });
    return seconds;
  }

  // A bare Unix socket to another thread, which answers 128 bytes with 1 KiB.
  static Numbers RoundTrips(int count) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
      throw std::runtime_error("there is no socket");
    const auto pass = [](int end, size_t sent, size_t awaited) {
      std::array<char, 1024> bytes{};
      if (send(end, bytes.data(), sent, 0) < 0 ||
          (awaited > 0 && recv(end, bytes.data(), awaited, MSG_WAITALL) <= 0))
        throw std::runtime_error("the socket failed");
    };
    auto echo = std::async(std::launch::async, [&] {
      for (int i = 0; i <= count; ++i) pass(ends[1], i == 0 ? 0 : 1024, i == count ? 0 : 128);
    });
    Numbers seconds(count);
    for (double& one : seconds) one = Seconds([&] { pass(ends[0], 128, 1024); });
    echo.get();
    for (const int end : ends) close(end);
    return seconds;
  }

  // Calls a second.
  Numbers Rate(bool idle, int callers, int calls_each) {
    const double seconds = Seconds([&] {
      std::vector<std::future<void>> running(callers);
      for (int caller = 0; caller < callers; ++caller) {
        running[caller] = std::async(std::launch::async, [=, this] {
          for (int i = 0; i < calls_each; ++i) SmallCall(idle, caller);
        });
      }
      for (auto& one : running) one.get();
    });
    return {callers * calls_each / seconds};
  }

  // The time of the quickest of four streams of `bulk`, then the small calls' latencies meanwhile.
  Numbers LatenciesBeside(const Batch& bulk) {
    const Receiver discard{.on_chunk = [](const Chunk&) { return absl::OkStatus(); }};
    std::atomic<bool> all_running = true;
    std::vector<std::future<double>> streams(4);
    for (auto& stream : streams) {
      stream = std::async(std::launch::async, [&] {
        absl::StatusOr<Manifest> outcome;
        const double seconds = Seconds([&] { outcome = Client(server_).Stream(bulk, discard); });
        all_running = false;
        Must(std::move(outcome));
        return seconds;
      });
    }
    Numbers numbers = {std::numeric_limits<double>::infinity()};
    while (all_running) numbers.push_back(Seconds([&] { SmallCall(false, 0); }));
    for (auto& stream : streams) numbers.front() = std::min(numbers.front(), stream.get());
    return numbers;
  }

  std::string server_;
  Client client_;
  std::function<void()> call_idle_;
  std::span<std::byte> buffer_;
  Batch small_;
  int64_t small_bytes_ = 0;
};

void Main(std::span<char*> arguments) {
  if (arguments.size() == 1) return ServeIdly();
  ClientOptions options;
  if (arguments.size() == 4) options.stripes = std::stoi(arguments[3]);
  if (arguments.size() == 5) options = {.tls = TlsOptions{arguments[3]}, .token = arguments[4]};
  if (arguments.size() < 3) throw std::runtime_error("run this through scripts/bench wire");
  Driver driver(arguments[0], arguments[1], MapShared(arguments[2]), options);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream order(line);
    std::cout << absl::StrJoin(driver.Obey(order), " ") << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace tensorslice::bench

int main(int argc, char** argv) {
  tensorslice::wire::PrepareProcess();
  try {
    tensorslice::bench::Main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "wire-driver: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
