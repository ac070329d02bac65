// Prints a slice that the CPU computed in this process.
#include <tensorslice/cpu_backend.h>
#include <tensorslice/plan.h>

#include <array>
#include <iostream>

int main() {
  using namespace tensorslice;
  const std::array<int32_t, 6> values = {0, 1, 2, 3, 4, 5};
  std::array<int32_t, 4> slice{};
  const Layout layout{TensorSpec::Make(DataType::kInt32, {2, 3}).value()};
  const Plan plan = Plan::Make(ParseIndex("::-1, ::2").value(), layout).value();
  std::cout << plan.Run(CpuBackend(), std::as_bytes(std::span(values)),
                        std::as_writable_bytes(std::span(slice)));
  for (const int32_t value : slice) std::cout << ' ' << value;
}
