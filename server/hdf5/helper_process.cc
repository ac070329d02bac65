#include "helper_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::hdf5 {
namespace {

// The helper limits its own CPU time. This is for one that gets none.
constexpr timeval kMaxSilence{.tv_sec = 120};

// The helper gets none of the server's variables, which may be secrets, but the loader's.
absl::StatusOr<pid_t> Spawn(std::string program, const io::File& socket) {
  const char* libraries = secure_getenv("LD_LIBRARY_PATH");
  std::string variable = std::string("LD_LIBRARY_PATH=") + (libraries != nullptr ? libraries : "");
  const std::array<char*, 2> arguments = {program.data()};
  const std::array<char*, 2> environment = {libraries != nullptr ? variable.data() : nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket.descriptor(), STDIN_FILENO);
  pid_t id = 0;
  const int error =
      posix_spawn(&id, program.c_str(), &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return id;
  return Error(ErrorReason::kIoError, "HDF5 files need the helper %s, which cannot be started: %s",
               Quote(program), std::generic_category().message(error));
}

}  // namespace

absl::StatusOr<std::unique_ptr<HelperProcess>> HelperProcess::Start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return io::ErrnoError(errno, "make a socket for", "tensorslice-hdf5");
  io::File ours(ends[0], "");
  const io::File theirs(ends[1], "");
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(ours.descriptor(), SOL_SOCKET, option, &kMaxSilence, sizeof(kMaxSilence));
  std::error_code ignored;  // The error of starting it says enough.
  const std::filesystem::path server = std::filesystem::read_symlink("/proc/self/exe", ignored);
  TS_ASSIGN_OR_RETURN(const pid_t id, Spawn(server.parent_path() / "tensorslice-hdf5", theirs));
  return std::make_unique<HelperProcess>(id, std::move(ours));
}

HelperProcess::~HelperProcess() { End(); }

bool HelperProcess::HasGone() const {
  pollfd socket{socket_.descriptor(), POLLIN};
  return poll(&socket, 1, 0) != 0;
}

void HelperProcess::Tell(FrameKind kind, std::string_view body) const {
  SendFrame(socket_.descriptor(), kind, body);
}

absl::Status HelperProcess::Ask(FrameKind kind, std::string_view body,
                                const format::HeaderSource& file,
                                absl::FunctionRef<absl::Status(std::string_view)> on_item) {
  Tell(kind, body);
  while (const std::optional<Frame> frame = ReceiveFrame(socket_.descriptor())) {
    if (frame->kind == FrameKind::kDone) return absl::OkStatus();
    if (frame->kind == FrameKind::kFailed) {
      const bool is_limit = frame->body.starts_with(NameOf(ErrorReason::kLimitExceeded));
      return MakeError(is_limit ? ErrorReason::kLimitExceeded : ErrorReason::kDamagedFile,
                       Escape(frame->body.substr(frame->body.find(' ') + 1), 400));
    }
    TS_RETURN_IF_ERROR(frame->kind == FrameKind::kRead ? ServeRead(frame->body, file)
                                                       : on_item(frame->body));
  }
  return WhyItStopped();
}

absl::Status HelperProcess::ServeRead(std::string_view request,
                                      const format::HeaderSource& file) const {
  std::array<int64_t, 2> range{};
  request.copy(reinterpret_cast<char*>(range.data()), sizeof(range));
  TS_ASSIGN_OR_RETURN(const std::string bytes,
                      file.Read(range[0], std::min(range[1], kMaxReadBytes)));
  Tell(FrameKind::kBytes, bytes);
  return absl::OkStatus();
}

int HelperProcess::End() {
  int status = 0;
  if (id_ == 0) return status;
  kill(id_, SIGKILL);
  waitpid(std::exchange(id_, 0), &status, 0);
  return status;
}

// The helper exits as a shell does: with 128 more than the signal that ended its worker.
absl::Status HelperProcess::WhyItStopped() {
  constexpr int kCannotLoad = 127;
  const int status = End();
  if (!WIFEXITED(status) || WEXITSTATUS(status) == 128 + SIGKILL)
    return Error(ErrorReason::kIoError, "the HDF5 helper was killed, or did not answer");
  if (WEXITSTATUS(status) == kCannotLoad)
    return Error(ErrorReason::kIoError, "the HDF5 helper cannot start; see the server's log");
  if (WEXITSTATUS(status) == 128 + SIGPROF) {
    return Error(ErrorReason::kDamagedFile, "libhdf5 made no progress on it in %d s of CPU time",
                 kCpuSecondsAStep);
  }
  return Error(ErrorReason::kDamagedFile, "libhdf5 crashed on it, so it is probably damaged");
}

}  // namespace tensorslice::hdf5
