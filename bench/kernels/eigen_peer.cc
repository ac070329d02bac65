// Eigen's tensor module behind a C interface, for peers.py.
#define EIGEN_USE_THREADS

#include <array>
#include <cstdint>
#include <map>
#include <unsupported/Eigen/CXX11/Tensor>

namespace {

enum class Method : uint8_t { kStridedSlice, kSlice, kReverse, kChip, kTranspose };

// Python's slice.indices() of one axis.
struct Axis {
  int64_t length;
  int64_t start;
  int64_t stop;
  int64_t step;
  int64_t count;
};

struct Call {
  const void* source;
  void* out;
  const Axis* axes;
  int64_t rank;
  int64_t element_bytes;
  int threads;
  Method method;
};

template <typename T, int kRank>
using Map = Eigen::TensorMap<Eigen::Tensor<T, kRank, Eigen::RowMajor>, Eigen::Aligned>;

template <typename T, int kRank>
void Run(const Call& call) {
  static auto& pools = *new std::map<int, Eigen::ThreadPool>;
  const Eigen::ThreadPoolDevice device(&pools.try_emplace(call.threads, call.threads).first->second,
                                       call.threads);
  const auto each = [&](int64_t Axis::* field) {
    Eigen::DSizes<Eigen::Index, kRank> values;
    for (int i = 0; i < kRank; ++i) values[i] = call.axes[i].*field;
    return values;
  };
  const Map<const T, kRank> source(static_cast<const T*>(call.source), each(&Axis::length));
  Map<T, kRank> out(static_cast<T*>(call.out), each(&Axis::count));

  if (call.method == Method::kStridedSlice) {
    out.device(device) =
        source.stridedSlice(each(&Axis::start), each(&Axis::stop), each(&Axis::step));
  } else if constexpr (kRank <= 4) {
    if (call.method == Method::kSlice) {
      out.device(device) = source.slice(each(&Axis::start), each(&Axis::count));
    } else if (call.method == Method::kReverse) {
      std::array<bool, kRank> reversed{};
      for (int i = 0; i < kRank; ++i) reversed[i] = call.axes[i].step < 0;
      out.device(device) = source.reverse(reversed);
    } else if constexpr (kRank == 2) {
      if (call.method == Method::kChip) {
        Map<T, 1>(out.data(), out.size()).device(device) =
            source.template chip<1>(call.axes[1].start);
      } else {
        const Map<const T, 2> stored(source.data(), source.dimension(1), source.dimension(0));
        out.device(device) = stored.shuffle(std::array{1, 0});
      }
    }
  }
}

template <typename T, int... kRanks>
bool RunIfOneOf(const Call& call) {
  return call.element_bytes == sizeof(T) &&
         ((call.rank == kRanks && (Run<T, kRanks>(call), true)) || ...);
}

}  // namespace

// False for a width and rank that no case has, since each takes seconds to compile.
extern "C" bool RunEigen(const Call* call) {
  return RunIfOneOf<uint8_t, 2, 4, 8>(*call) || RunIfOneOf<Eigen::half, 2, 4>(*call) ||
         RunIfOneOf<float, 2, 3, 4>(*call);
}
