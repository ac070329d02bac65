// The driver runs here on a fake clock against a model of a server, so every figure is known.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "load/driver.h"
#include "load/histogram.h"

namespace tensorslice::load {
namespace {

using absl::Duration;
using absl::Milliseconds;
using absl::Seconds;

constexpr double kBucketError = 1.0 / 128;

double Ms(const Histogram& histogram, double percent) {
  return absl::ToDoubleMilliseconds(histogram.Percentile(percent));
}

// Time passes only in SleepUntil, which runs the events that fall due.
class FakeClock final : public Clock {
 public:
  Duration Now() override { return now_; }

  void SleepUntil(Duration time) override {
    if (time >= freeze_from && time < freeze_until) time = freeze_until;
    while (!events_.empty() && events_.begin()->first <= time) {
      const auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
    now_ = std::max(now_, time);
  }

  void At(Duration time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

  // A sleeper that should wake between these times wakes at the second.
  Duration freeze_from;
  Duration freeze_until;

 private:
  Duration now_;
  std::multimap<Duration, std::function<void()>> events_;
};

// Answers any number of requests at once, each in `service`, but starts none during the stall.
struct ModelServer final : Target {
  void Send(int64_t number, uint64_t seed, std::function<void(const Answer&)> done) override {
    Duration start = clock.Now();
    arrivals.push_back(start);
    seeds.push_back(seed);
    if (start >= stall_from && start < stall_until) start = stall_until;
    const Answer answer{.status = status_of(number),
                        .workload = static_cast<size_t>(number % 2),
                        .bytes = 100,
                        .first_chunk_at = start + service / 4};
    clock.At(start + service, [answer, done = std::move(done)] { done(answer); });
  }

  Measurement Run(const Pace& pace) {
    return Drive(pace, *this, clock, stop.get_token(), [](const Snapshot&) {});
  }

  FakeClock clock;
  std::stop_source stop;
  Duration service = Milliseconds(1);
  Duration stall_from;
  Duration stall_until;
  std::function<absl::Status(int64_t)> status_of = [](int64_t) { return absl::OkStatus(); };
  std::vector<Duration> arrivals;
  std::vector<uint64_t> seeds;
};

class DriverTest : public testing::Test {
 protected:
  void StallForOneSecond() {
    server_.stall_from = Seconds(4);
    server_.stall_until = Seconds(5);
  }

  ModelServer server_;
};

TEST_F(DriverTest, MeasuresASteadyServerExactly) {
  const Measurement measured = server_.Run({OpenLoop{200}, Seconds(10)});
  EXPECT_EQ(measured.total.requests, 2000);
  EXPECT_EQ(measured.by_workload.at(1).requests, 1000);
  EXPECT_EQ(measured.PerSecond(measured.total.bytes), 20'000);
  EXPECT_EQ(Ms(measured.total.latency, 100), 1);
  EXPECT_EQ(Ms(measured.total.first_chunk, 100), 0.25);
  EXPECT_EQ(Ms(measured.send_lag, 100), 0);
}

// A tenth of the requests fall due in the stall and wait from 0 to 1 s, evenly. The slowest
// hundredth of all requests therefore wait 0.9 s or more.
TEST_F(DriverTest, AOneSecondStallAppearsInTheOpenLoopP99) {
  StallForOneSecond();
  const Measurement measured = server_.Run({OpenLoop{200}, Seconds(10)});
  EXPECT_EQ(measured.total.requests, 2000);
  EXPECT_NEAR(Ms(measured.total.latency, 50), 1, kBucketError);
  EXPECT_NEAR(Ms(measured.total.latency, 99), 901, 901 * kBucketError);
  EXPECT_EQ(Ms(measured.total.latency, 100), 1001);
  EXPECT_EQ(measured.timeline.at(45).requests, 0);
  EXPECT_EQ(measured.timeline.at(50).requests, 220);
}

TEST_F(DriverTest, TheStallAppearsEvenIfItBlocksTheSender) {
  StallForOneSecond();
  server_.service = absl::Microseconds(100);
  const Measurement measured =
      server_.Run({OpenLoop{.rate = 200, .max_in_flight = 1}, Seconds(10)});
  EXPECT_EQ(measured.total.requests, 2000);
  EXPECT_GT(Ms(measured.total.latency, 99), 900);
  EXPECT_GE(measured.held_back, 199);
  EXPECT_EQ(Ms(measured.send_lag, 100), 0) << "the server is at fault, not the tester";
}

TEST_F(DriverTest, TheSameStallMissesTheClosedLoopP99) {
  StallForOneSecond();
  const Measurement measured = server_.Run({ClosedLoop{2}, Seconds(10)});
  EXPECT_EQ(measured.total.requests, 18'000);
  EXPECT_NEAR(Ms(measured.total.latency, 99), 1, kBucketError);
  EXPECT_EQ(Ms(measured.total.latency, 100), 1001);
}

TEST_F(DriverTest, ALateTesterSendsEveryRequestAndOwnsUp) {
  server_.clock.freeze_from = Seconds(4);
  server_.clock.freeze_until = Seconds(5);
  const Measurement measured = server_.Run({OpenLoop{200}, Seconds(10)});
  EXPECT_EQ(measured.total.requests, 2000);
  EXPECT_EQ(Ms(measured.send_lag, 100), 1000);
  EXPECT_EQ(Ms(measured.total.latency, 100), 1001);
  EXPECT_EQ(measured.held_back, 0);
}

TEST_F(DriverTest, RequestsThatWereNeverSentAreErrors) {
  server_.service = Milliseconds(100);
  const Measurement measured = server_.Run({OpenLoop{.rate = 100, .max_in_flight = 1}, Seconds(1)});
  EXPECT_EQ(measured.total.requests, 30);  // In the duration and two seconds more.
  EXPECT_EQ(measured.total.errors, 70);
  EXPECT_EQ(measured.errors.at("NOT_SENT").count, 70);
  EXPECT_EQ(measured.PerSecond(measured.total.requests), 10);
}

TEST_F(DriverTest, PoissonGapsAreExponential) {
  server_.Run({OpenLoop{.rate = 1000, .poisson = true}, Seconds(10)});
  const std::vector<Duration>& arrivals = server_.arrivals;
  EXPECT_NEAR(arrivals.size(), 10'000, 400);
  for (const double means : {0.1, 1.0, 3.0}) {
    double longer = 0;
    for (size_t i = 1; i < arrivals.size(); ++i) {
      if (arrivals[i] - arrivals[i - 1] > Milliseconds(means)) ++longer;
    }
    EXPECT_NEAR(longer / arrivals.size(), std::exp(-means), 0.02) << means;
  }
}

TEST_F(DriverTest, TheSeedDecidesTheRequestsAndTheirTimes) {
  const OpenLoop loop{.rate = 100, .poisson = true};
  ModelServer same;
  ModelServer other;
  server_.Run({loop, Seconds(1), 7});
  same.Run({loop, Seconds(1), 7});
  other.Run({loop, Seconds(1), 8});
  EXPECT_TRUE(server_.seeds == same.seeds && server_.arrivals == same.arrivals);
  EXPECT_TRUE(server_.seeds[0] != other.seeds[0] && server_.arrivals[1] != other.arrivals[1]);
}

TEST_F(DriverTest, TimeoutsCountAsLatencyAndRefusalsDoNot) {
  server_.status_of = [](int64_t number) {
    if (number < 3) return absl::DeadlineExceededError("too slow");
    return number < 10 ? absl::UnavailableError(std::to_string(number)) : absl::OkStatus();
  };
  const Measurement measured = server_.Run({OpenLoop{100}, Seconds(1)});
  EXPECT_EQ(measured.total.requests, 90);
  EXPECT_EQ(measured.total.bytes, 9000);
  EXPECT_EQ(measured.total.errors, 10);
  EXPECT_EQ(measured.total.latency.count(), 93);
  EXPECT_EQ(measured.errors.at("DEADLINE_EXCEEDED").count, 3);
  EXPECT_EQ(measured.errors.at("UNAVAILABLE").first_message, "3");
}

TEST_F(DriverTest, AStopKeepsTheFiguresSoFar) {
  server_.clock.At(Milliseconds(2499), [this] { server_.stop.request_stop(); });
  const Measurement measured = server_.Run({OpenLoop{100}, absl::Hours(1)});
  EXPECT_EQ(measured.total.requests, 250);
  EXPECT_EQ(measured.PerSecond(measured.total.requests), 100);
}

TEST(HistogramTest, MergedPercentilesMatchASortedList) {
  std::mt19937_64 random(1);
  for (const int count : {1, 2, 1000, 10'000}) {
    std::vector<int64_t> values;
    std::vector<Histogram> parts(3);
    for (int i = 0; i < count; ++i) {
      values.push_back(static_cast<int64_t>(random() >> (1 + random() % 63)));
      parts[random() % parts.size()].Record(absl::Nanoseconds(values.back()));
    }
    Histogram merged;
    for (const Histogram& part : parts) merged.Merge(part);
    std::ranges::sort(values);
    for (int permille = 1; permille <= 1000; ++permille) {
      const int64_t exact = values[(count * permille + 999) / 1000 - 1];
      const int64_t got = absl::ToInt64Nanoseconds(merged.Percentile(permille / 10.0));
      ASSERT_GE(got, exact) << count << " " << permille;
      ASSERT_LE(got - exact, permille == 1000 ? 0 : exact / 128) << count << " " << permille;
    }
  }
}

TEST(SearchTest, EndsWithinFivePercentBelowTheLimit) {
  for (const double limit : {10.5, 333.0, 1000.0, 98'765.0}) {
    int trials = 0;
    const std::optional<double> found = FindHighestRate(1000, 10, 1e7, [&](double rate) {
      ++trials;
      return rate <= limit;
    });
    ASSERT_TRUE(found);
    EXPECT_LE(*found, limit);
    EXPECT_GE(*found * 1.05, limit);
    EXPECT_LE(trials, 12);
  }
}

TEST(SearchTest, StopsAtItsBoundsAndWhenTold) {
  EXPECT_EQ(FindHighestRate(1000, 10, 5000, [](double) { return false; }), std::nullopt);
  EXPECT_EQ(FindHighestRate(1000, 10, 5000, [](double) { return true; }), 5000);
  const auto until_2000 = [](double rate) {
    return rate <= 2000 ? std::optional(true) : std::nullopt;
  };
  EXPECT_EQ(FindHighestRate(1000, 10, 1e7, until_2000), 2000);
}

}  // namespace
}  // namespace tensorslice::load
