#include "rows.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "absl/numeric/int128.h"

namespace tensorslice::load {
namespace {

// Zipf's law over the ranks from 1 to `count`, by Hörmann and Derflinger's rejection-inversion. It
// needs no table, and unlike Abseil's takes exponents of 1 and below.
class Zipf {
 public:
  Zipf(int64_t count, double exponent)
      : count_(static_cast<double>(count)),
        exponent_(exponent),
        least_area_(AreaUpTo(1.5) - 1),
        most_area_(AreaUpTo(count_ + 0.5)) {}

  uint64_t Draw(Random& random) const {
    while (true) {
      const double area = std::lerp(least_area_, most_area_, random.Fraction());
      const double rank = std::clamp(std::round(PointWith(area)), 1.0, count_);
      if (area >= AreaUpTo(rank + 0.5) - std::pow(rank, -exponent_))
        return static_cast<uint64_t>(rank);
    }
  }

 private:
  // The integral of x^-exponent from 1 to `point`, and its inverse.
  double AreaUpTo(double point) const {
    const double power = 1 - exponent_;
    return power == 0 ? std::log(point) : std::expm1(power * std::log(point)) / power;
  }
  double PointWith(double area) const {
    const double power = 1 - exponent_;
    return std::exp(power == 0 ? area : std::log1p(power * area) / power);
  }

  double count_;
  double exponent_;
  double least_area_;
  double most_area_;
};

// Returns a step whose multiples, modulo `length`, lie far apart and reach every position.
int64_t ScatteringStep(int64_t length) {
  auto step = static_cast<int64_t>(static_cast<double>(length) / std::numbers::phi);
  while (std::gcd(step, length) != 1) ++step;
  return step;
}

int64_t ProductModulo(uint64_t left, uint64_t right, uint64_t modulus) {
  return static_cast<int64_t>(absl::uint128(left) * right % modulus);
}

}  // namespace

IndexList PickIds(const RandomRows& rows, int64_t length, Random& random) {
  IndexList ids(rows.count);
  if (rows.skew == 0) {
    for (int64_t& id : ids) id = random.Below(length);
    return ids;
  }
  const Zipf ranks(length, rows.skew);
  const int64_t step = ScatteringStep(length);
  for (int64_t& id : ids) id = ProductModulo(ranks.Draw(random), step, length);
  return ids;
}

IndexList PickIds(const ReplayedRows& rows, int64_t turn) {
  const IndexList& all = *rows.ids;
  IndexList ids(rows.count);
  size_t next = ProductModulo(turn, rows.count, all.size());
  for (int64_t& id : ids) id = all[next++ % all.size()];
  return ids;
}

}  // namespace tensorslice::load
