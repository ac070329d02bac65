#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "cases.h"
#include "core/opencl/rig.h"
#include "measure.h"
#include "support/status.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/internal/text.h"
#include "tensorslice/opencl/device.h"

namespace tensorslice::bench {
namespace {

constexpr const char* kUsage =
    R"(usage: device-bench [--device=N] [--seconds=S] [CASE...]   time slices, for S seconds each
       device-bench [--device=N] test [--gtest_...]        run the OpenCL tests
       device-bench list                                   list the devices and the cases
)";

constexpr int64_t kLongRowBytes = 128;

void List() {
  int number = 0;
  for (cl_device_id device : test::Must(opencl::ListDevices())) {
    absl::PrintF("--device=%d  %s\n", number++, opencl::Describe(device));
  }
  for (const Case& slice : Cases()) {
    absl::PrintF("%-15s %s %s [%s]\n", slice.name, NameOf(slice.type), FormatShape(slice.shape),
                 slice.index);
  }
}

std::string Milliseconds(double seconds) { return absl::StrFormat("%.3g", seconds * 1e3); }

void Report(std::span<const Case> cases, double seconds) {
  absl::PrintF("%s, beside %s. Times are in milliseconds.\n\n",
               test::Rig::Native().backend->Describe(), CpuBackend().Describe());
  std::cout << "| case | row bytes | CPU | device | copy | rect | of copy's rate | from host "
               "| copy from host |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n";
  double device_logs = 0;
  double from_host_logs = 0;
  std::vector<double> long_row_shares;
  for (const Case& slice : cases) {
    const Timings t = Measure(slice, seconds);
    const double share = 100 * t.copy / t.device;
    std::cout << absl::StrFormat("| %s | %d | %s | %s | %s | %s | %.0f%% | %s | %s |\n", slice.name,
                                 t.row_bytes, Milliseconds(t.cpu), Milliseconds(t.device),
                                 Milliseconds(t.copy), t.rect ? Milliseconds(*t.rect) : "", share,
                                 Milliseconds(t.from_host), Milliseconds(t.copy_from_host))
              << std::flush;
    device_logs += std::log(t.device / t.cpu);
    from_host_logs += std::log(t.from_host / t.cpu);
    if (t.row_bytes >= kLongRowBytes) long_row_shares.push_back(share);
  }
  const auto count = static_cast<double>(cases.size());
  absl::PrintF(
      "\nTime over the CPU's, as a geometric mean: %.2f on the device, %.2f from the host.\n",
      std::exp(device_logs / count), std::exp(from_host_logs / count));
  if (!long_row_shares.empty()) {
    absl::PrintF("Rows of %d bytes and up run at %.0f%% of the copy's rate or more.\n",
                 kLongRowBytes, std::ranges::min(long_row_shares));
  }
}

int Main(std::span<char*> arguments) {
  double seconds = 1;
  std::vector<Case> chosen;
  for (const std::string argument : arguments) {
    const std::string value = argument.substr(argument.find('=') + 1);
    const auto slice = std::ranges::find(Cases(), argument, &Case::name);
    if (argument.starts_with("--device=")) {
      setenv("TENSORSLICE_TEST_DEVICE", value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    } else if (argument == "test") {
      std::cout << test::Rig::Native().backend->Describe() << '\n';
      return RUN_ALL_TESTS();
    } else if (argument == "list") {
      List();
      return EXIT_SUCCESS;
    } else if (slice != Cases().end()) {
      chosen.push_back(*slice);
    } else if (!argument.starts_with("--seconds=") || !absl::SimpleAtod(value, &seconds)) {
      throw std::runtime_error("cannot understand " + Quote(argument) + " (see --help)");
    }
  }
  Report(chosen.empty() ? Cases() : chosen, seconds);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace tensorslice::bench

int main(int argc, char** argv) try {
  if (argc == 2 && std::string_view(argv[1]) == "--help") {
    std::cout << tensorslice::bench::kUsage;
    return EXIT_SUCCESS;
  }
  testing::InitGoogleTest(&argc, argv);
  return tensorslice::bench::Main(std::span(argv, argc).subspan(1));
} catch (const std::exception& error) {
  std::cerr << "device-bench: " << error.what() << '\n';
  return EXIT_FAILURE;
}
