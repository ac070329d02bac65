#include "command.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "budget/stop_scope.h"
#include "io/file.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

// The process leads a group of its own, and has none of the server's blocked or ignored signals.
absl::StatusOr<pid_t> Spawn(std::vector<std::string> words, const io::File& output) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDERR_FILENO);
#if __GLIBC_PREREQ(2, 34)  // Older releases of libcurl let their sockets be inherited.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
  pid_t id = 0;
  const int error =
      posix_spawnp(&id, arguments.front(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return io::ErrnoError(error, "run", words.front());
  return id;
}

}  // namespace

std::vector<std::string> SplitWords(std::string_view line) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    const bool was_in_word = std::exchange(is_in_word, quote != 0 || !absl::ascii_isspace(letter));
    if (!is_in_word) continue;
    if (!was_in_word) words.emplace_back();
    const char next = i + 1 < line.size() ? line[i + 1] : '\0';
    if (letter == '\\' && next != '\0' &&
        (quote == 0 || (quote == '"' && (next == '"' || next == '\\')))) {
      words.back() += line[++i];
    } else if (quote == 0 ? letter == '"' || letter == '\'' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else {
      words.back() += letter;
    }
  }
  return words;
}

absl::StatusOr<std::string> OutputOf(std::string_view command) {
  constexpr size_t kMaxBytes = 1 << 20;
  const std::vector<std::string> words = SplitWords(command);
  if (words.empty()) return Error(ErrorReason::kAccessDenied, "it is empty");
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return io::ErrnoError(errno, "run", words.front());
  const io::File outlet(ends[0], "a pipe");
  TS_ASSIGN_OR_RETURN(const pid_t id, Spawn(words, io::File(ends[1], "a pipe")));
  absl::Cleanup end_it = [id] {
    kill(-id, SIGKILL);
    waitpid(id, nullptr, 0);
  };
  std::string output;
  pollfd pipe{outlet.descriptor(), POLLIN, 0};
  int status = 0;
  for (const absl::Time end = absl::Now() + absl::Minutes(1);
       pipe.fd >= 0 || waitpid(id, &status, WNOHANG) == 0;) {
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    if (absl::Now() > end || output.size() > kMaxBytes)
      return Error(ErrorReason::kAccessDenied, "%s does not end", Quote(words.front()));
    if (poll(&pipe, 1, 10) <= 0) continue;
    std::array<char, 4096> block{};
    const ssize_t got = read(pipe.fd, block.data(), block.size());
    if (got > 0) output.append(block.data(), got);
    if (got == 0) pipe.fd = -1;
  }
  std::move(end_it).Cancel();
  if (status == 0) return output;
  return Error(ErrorReason::kAccessDenied, "%s has failed with the status %d; run it to see why",
               Quote(words.front()),
               WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

}  // namespace tensorslice::remote
