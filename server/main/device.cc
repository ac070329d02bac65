#include "device.h"

#include <array>
#include <charconv>
#include <csignal>
#include <optional>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

#ifdef TENSORSLICE_HAS_OPENCL
#include "tensorslice/opencl/backend.h"
#include "tensorslice/opencl/device.h"
#endif

namespace tensorslice::server {
namespace {

// Chunks are computed side by side already, so only one that gathers from much more memory is split
// further.
constexpr CpuOptions kCpuOptions{.min_task_bytes = int64_t{2} << 20U};

std::optional<size_t> OpenClNumber(std::string_view name) {
  constexpr std::string_view kPrefix = "opencl:";
  if (name == "opencl") return 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  size_t number = 0;
  const char* const end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

#ifdef TENSORSLICE_HAS_OPENCL

absl::StatusOr<std::vector<cl_device_id>> FindOpenClDevices() {
  TS_ASSIGN_OR_RETURN(std::vector<cl_device_id> devices, opencl::ListDevices());
  if (!devices.empty()) return devices;
  return Error(
      ErrorReason::kDeviceError,
      "no OpenCL device was found; install the device's driver, such as Debian's "
      "nvidia-opencl-icd, intel-opencl-icd, mesa-opencl-icd, or pocl-opencl-icd for a CPU");
}

absl::StatusOr<std::vector<std::string>> DescribeOpenClDevices() {
  TS_ASSIGN_OR_RETURN(const std::vector<cl_device_id> devices, FindOpenClDevices());
  std::vector<std::string> descriptions(devices.size());
  for (size_t i = 0; i < devices.size(); ++i) descriptions[i] = opencl::Describe(devices[i]);
  return descriptions;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenOpenClDevice(size_t number) {
  // PoCL's signal handlers skip a division by zero. LLVM's take over signals that the server
  // ignores, and when one arrives they remove the guard against truncated files.
  std::array<struct sigaction, NSIG> actions{};
  for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, nullptr, &actions[signal]);
  const absl::Cleanup restore = [&actions] {
    for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, &actions[signal], nullptr);
  };

  TS_ASSIGN_OR_RETURN(const std::vector<cl_device_id> devices, FindOpenClDevices());
  if (number >= devices.size()) {
    return Error(ErrorReason::kDeviceError,
                 "there is no opencl:%d; the last is opencl:%d (see --list-devices)", number,
                 devices.size() - 1);
  }
  return opencl::MakeBackend(devices[number]);
}

#else

absl::Status NoOpenCl() {
  return Error(ErrorReason::kDeviceError,
               "this server was built without OpenCL; install its headers and loader (Debian's "
               "ocl-icd-opencl-dev) and build again");
}

absl::StatusOr<std::vector<std::string>> DescribeOpenClDevices() { return NoOpenCl(); }

absl::StatusOr<std::unique_ptr<Backend>> OpenOpenClDevice(size_t /*number*/) { return NoOpenCl(); }

#endif

}  // namespace

bool IsDeviceName(std::string_view name) { return name == "cpu" || OpenClNumber(name); }

std::string DescribeDevices() {
  std::string text = absl::StrFormat("cpu       %s\n", CpuBackend().Describe());
  const absl::StatusOr<std::vector<std::string>> devices = DescribeOpenClDevices();
  if (!devices.ok()) return absl::StrFormat("%s(%s)\n", text, devices.status().message());
  for (size_t i = 0; i < devices->size(); ++i) {
    absl::StrAppendFormat(&text, "opencl:%-2d %s\n", i, Escape((*devices)[i]));
  }
  return text;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(std::string_view name) {
  if (const std::optional<size_t> number = OpenClNumber(name)) return OpenOpenClDevice(*number);
  return std::make_unique<CpuBackend>(kCpuOptions);
}

}  // namespace tensorslice::server
