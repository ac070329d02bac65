#include "worker.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "budget/stop_scope.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::hdf5 {
namespace {

// A worker limits its own CPU time. This limit is for one that gets no CPU time at all.
constexpr timeval kMaxSilence{.tv_sec = 120};

// Of the server's variables, which may be secrets, the helper gets only the loader's.
absl::StatusOr<pid_t> Spawn(std::string program, const io::File& socket) {
  const char* libraries = secure_getenv("LD_LIBRARY_PATH");
  std::string variable = std::string("LD_LIBRARY_PATH=") + (libraries != nullptr ? libraries : "");
  const std::array<char*, 2> arguments = {program.data()};
  std::string binding = "LD_BIND_NOW=1";  // Otherwise each worker would bind its symbols anew.
  const std::array<char*, 3> environment = {binding.data(),
                                            libraries != nullptr ? variable.data() : nullptr};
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

absl::StatusOr<std::pair<io::File, io::File>> MakeSockets(int type) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return io::ErrnoError(errno, "make a socket for", "tensorslice-hdf5");
  return std::pair(io::File(ends[0], ""), io::File(ends[1], ""));
}

// A peer that was asked nothing sends nothing, unless it has ended.
bool IsReadable(const io::File& socket) {
  pollfd watched{socket.descriptor(), POLLIN};
  return poll(&watched, 1, 0) > 0;
}

absl::Status KilledOrSilent() {
  return Error(ErrorReason::kIoError,
               "the HDF5 helper was killed, did not answer, or cannot start; see the server's log");
}

}  // namespace

bool Worker::HasGone() const { return IsReadable(socket_); }

void Worker::Open(int64_t file_bytes, int64_t anticipated_reads, std::string_view start) {
  const std::array numbers = {file_bytes, anticipated_reads};
  channel_.Send(FrameKind::kOpen, std::string(AsText<int64_t>(numbers)).append(start));
}

absl::StatusOr<Answer> Worker::Ask(Question question, const format::HeaderSource& file,
                                   std::shared_ptr<Ticket> ticket) {
  health_ = Health::kSpoiled;
  Answer answer{std::move(ticket)};
  absl::Status status;
  {
    const std::stop_callback hang_up(StopScope::current(),
                                     [this] { shutdown(socket_.descriptor(), SHUT_RDWR); });
    channel_.Send(question.kind, question.body);
    status = Converse(file, answer);
  }
  if (StopScope::current().stop_requested()) {
    health_ = Health::kSpoiled;
    return absl::CancelledError();
  }
  TS_RETURN_IF_ERROR(status);
  return answer;
}

absl::Status Worker::Converse(const format::HeaderSource& file, Answer& answer) {
  constexpr int64_t kBytesBesideAnItem = 96;
  while (const std::optional<Frame> frame = channel_.Receive()) {
    const std::string_view body = frame->body;
    std::array<int64_t, 2> numbers{};
    body.copy(reinterpret_cast<char*>(numbers.data()), sizeof(numbers));
    switch (frame->kind) {
      case FrameKind::kRead: {
        TS_ASSIGN_OR_RETURN(const std::string bytes,
                            file.Read(numbers[0], std::min(numbers[1], kReadBytes)));
        channel_.Send(FrameKind::kBytes, bytes);
        break;
      }
      case FrameKind::kAnticipate:
        file.Anticipate(ValuesIn<int64_t>(body));
        break;
      case FrameKind::kItem:
        TS_RETURN_IF_ERROR(
            answer.ticket->Reserve({.memory_bytes = kBytesBesideAnItem + std::ssize(body)}));
        answer.items.emplace_back(body);
        break;
      case FrameKind::kDone:
        if (numbers[0] == 0) health_ = Health::kSound;
        return absl::OkStatus();
      case FrameKind::kFailed:
        return MakeError(body.starts_with(NameOf(ErrorReason::kLimitExceeded))
                             ? ErrorReason::kLimitExceeded
                             : ErrorReason::kDamagedFile,
                         Escape(body.substr(body.find(' ') + 1), 400));
      default:
        return ExplainEnd(static_cast<int>(numbers[0]));
    }
  }
  return KilledOrSilent();
}

absl::Status Worker::ExplainEnd(int wait_status) {
  if (WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == kOutOfMemoryStatus)
    health_ = Health::kOutOfMemory;
  const int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
  if (signal == SIGKILL) return KilledOrSilent();
  if (signal == SIGPROF) {
    return Error(ErrorReason::kDamagedFile, "libhdf5 made no progress on it in %d s of CPU time",
                 kCpuSecondsAStep);
  }
  return Error(ErrorReason::kDamagedFile, "libhdf5 crashed on it, so it is probably damaged");
}

absl::StatusOr<std::unique_ptr<Helper>> Helper::Start(Tickets tickets) {
  TS_ASSIGN_OR_RETURN(auto ends, MakeSockets(SOCK_SEQPACKET));
  std::error_code ignored;  // Spawn's error says enough.
  const std::filesystem::path server = std::filesystem::read_symlink("/proc/self/exe", ignored);
  TS_ASSIGN_OR_RETURN(const pid_t id,
                      Spawn(server.parent_path() / "tensorslice-hdf5", ends.second));
  return std::make_unique<Helper>(id, std::move(ends.first), std::move(tickets));
}

Helper::~Helper() {
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

bool Helper::HasGone() const { return IsReadable(socket_); }

absl::StatusOr<Worker> Helper::Fork(int64_t allowance_bytes) const {
  TS_ASSIGN_OR_RETURN(auto ends, MakeSockets(SOCK_STREAM));
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(ends.first.descriptor(), SOL_SOCKET, option, &kMaxSilence, sizeof(kMaxSilence));
  if (!WorkerOrder{ends.second.descriptor(), allowance_bytes}.SendTo(socket_.descriptor()))
    return KilledOrSilent();
  return Worker(std::move(ends.first));
}

}  // namespace tensorslice::hdf5
