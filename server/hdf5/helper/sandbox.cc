#include "sandbox.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <new>
#include <vector>

#include "absl/base/config.h"
#include "protocol.h"

namespace tensorslice::hdf5 {
namespace {

// A sanitizer maps memory for itself all along, and cannot go on without.
#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
constexpr int64_t kSanitizerBytes = int64_t{1} << 30U;
#else
constexpr int64_t kSanitizerBytes = 0;
#endif

// After malloc has failed, nothing in a worker changes errno.
void ExitIfOutOfMemory() {
  if (errno == ENOMEM) _exit(kOutOfMemoryStatus);
}

// Where the kernel has no seccomp, the limit on descriptors still keeps libhdf5 from other files.
void ForbidSystemCalls() {
  std::vector<sock_filter> program = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t call :
       {SYS_recvfrom, SYS_sendto, SYS_setitimer, SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap,
        SYS_mprotect, SYS_madvise, SYS_futex, SYS_clock_gettime, SYS_rt_sigprocmask,
        SYS_rt_sigreturn, SYS_sigaltstack, SYS_exit_group}) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  const sock_fprog filter{static_cast<uint16_t>(program.size()), program.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

}  // namespace

void CloseAllButInput() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    descriptors.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : descriptors) {
    if (descriptor != STDIN_FILENO) close(descriptor);
  }
}

int64_t MappedBytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

void Confine(int64_t mapped_bytes) {
  const rlim_t memory = mapped_bytes + kSanitizerBytes;
  for (const auto& [resource, most] :
       {std::pair{RLIMIT_AS, memory}, {RLIMIT_CORE, 0}, {RLIMIT_NOFILE, 0}}) {
    const rlimit limit{most, most};
    setrlimit(resource, &limit);
  }
  std::signal(SIGPROF, SIG_DFL);  // The server's parent may have left it ignored.
  std::set_new_handler([] { _exit(kOutOfMemoryStatus); });
  // libhdf5 does not check every allocation.
  std::signal(SIGSEGV, [](int /*signal*/) {
    ExitIfOutOfMemory();
    _exit(EXIT_FAILURE);
  });
  ForbidSystemCalls();
  errno = 0;
}

void BeginStep() {
  ExitIfOutOfMemory();
  const itimerval timer{.it_value = {.tv_sec = kCpuSecondsAStep}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace tensorslice::hdf5
