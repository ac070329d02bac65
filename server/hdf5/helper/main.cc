// tensorslice-hdf5 tells the server where the data of HDF5 files lies; protocol.h says how.
//
// It prepares the library once, and forks a worker for each file. So a file that corrupts the
// library's memory can harm no answer about another.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iostream>
#include <new>

#include "catalogue.h"
#include "chunk_places.h"
#include "driver.h"
#include "protocol.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

std::vector<int64_t> NumbersOf(const Frame& frame) {
  std::vector<int64_t> numbers(frame.body.size() / sizeof(int64_t));
  frame.body.copy(reinterpret_cast<char*>(numbers.data()), frame.body.size());
  return numbers;
}

void SendItem(std::string_view item) { SendFrame(STDIN_FILENO, FrameKind::kItem, item); }

// Answers about one file. It returns only if the server has gone.
void AnswerQuestions(hid_t access) {
  std::optional<Frame> question = ReceiveFrame(STDIN_FILENO);
  if (!question) return;
  const int64_t file_bytes = NumbersOf(*question).at(0);
  std::optional<Id> file;
  while ((question = ReceiveFrame(STDIN_FILENO))) {
    if (question->kind == FrameKind::kClose) _exit(EXIT_SUCCESS);  // Closing takes longer.
    BeginStep();
    if (!file) file.emplace(OpenServedFile(access, file_bytes));
    if (question->kind == FrameKind::kDescribe) {
      Catalogue(*file, SendItem);
    } else {
      SendItem(AsText<ChunkPlace>(LocateChunks(*file, NumbersOf(*question))));
    }
    SendFrame(STDIN_FILENO, FrameKind::kDone);
  }
}

[[noreturn]] void Work(hid_t access) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  ForbidSystemCalls();
  const auto give_up = [](ErrorReason reason, std::string_view text) {
    SendFrame(STDIN_FILENO, FrameKind::kFailed, absl::StrFormat("%s %s", NameOf(reason), text));
  };
  try {
    AnswerQuestions(access);
  } catch (const Failure& failure) {
    give_up(failure.reason(), failure.what());
  } catch (const std::bad_alloc&) {
    give_up(ErrorReason::kLimitExceeded,
            absl::StrFormat("its metadata takes over %d MiB", kHelperMemoryBytes >> 20U));
  }
  _exit(EXIT_FAILURE);
}

// Returns the status with which the last worker ended, as a shell would.
int Main() {
  constexpr int kCannotStart = 127;
  if (!std::filesystem::is_socket("/proc/self/fd/0")) {
    std::cerr << "tensorslice-hdf5 is a helper that tensorslice-server starts by itself\n";
    return 2;
  }
  CloseInheritedFiles();
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);
  H5Lunregister(H5L_TYPE_EXTERNAL);
  const Id access = RegisterDriver();
  LimitResources();
  for (int status = 0;;) {
    const pid_t worker = fork();
    if (worker == 0) Work(access);
    if (worker < 0 || waitpid(worker, &status, 0) < 0) return kCannotStart;
    if (status != 0) return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
}

}  // namespace
}  // namespace tensorslice::hdf5

// NOLINTNEXTLINE(bugprone-exception-escape): the server reports that as a crash.
int main() { _exit(tensorslice::hdf5::Main()); }
