#include "output/output_file.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <random>

#include "absl/strings/str_format.h"
#include "streams.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {
namespace {

// Static, because a handler on another thread may still read the path after the OutputFile is gone.
std::array<char, PATH_MAX> path_to_remove;

void RemoveAndDie(int signal_number) {
  unlink(path_to_remove.data());
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

void RemoveOnSignal(const std::string& path) {
  path_to_remove[path.copy(path_to_remove.data(), path_to_remove.size() - 1)] = '\0';
  for (const int signal_number : {SIGHUP, SIGINT, SIGTERM}) {
    // A signal that is ignored, as under nohup, stays ignored.
    if (std::signal(signal_number, RemoveAndDie) == SIG_IGN) std::signal(signal_number, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // Passing `ulimit -f` then fails like any other write.
}

// Returns the path that `path` leads to, since renaming onto a symbolic link would replace the link
// instead of its target.
std::filesystem::path FollowLinks(std::filesystem::path path) {
  std::error_code not_a_link;
  while (true) {
    const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path) {
  const auto wrap = [](io::File file) {
    return std::unique_ptr<OutputFile>(new OutputFile(std::move(file)));
  };
  if (path == "-") {
    if (isatty(STDOUT_FILENO) != 0) {
      return absl::InvalidArgumentError("-o - writes binary data, but the output is a terminal");
    }
    return wrap(io::File(dup(STDOUT_FILENO), "standard output"));
  }

  // Opening what is there changes nothing, and refuses directories, read-only files and link loops.
  absl::StatusOr<io::File> existing = io::File::Open(path, O_WRONLY);
  if (!existing.ok() && !absl::IsNotFound(existing.status())) return existing.status();
  io::FileStatus old{};
  if (existing.ok()) {
    TS_ASSIGN_OR_RETURN(old, existing->Stat());
    if (!S_ISREG(old.st_mode)) return wrap(*std::move(existing));
  }

  const std::filesystem::path destination = FollowLinks(path);
  const std::string temporary =
      destination.parent_path() / absl::StrFormat(".tensorslice-%08x.part", std::random_device()());
  RemoveOnSignal(temporary);
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return io::ErrnoError(errno, "create", path);
  if (existing.ok()) fchmod(descriptor, old.st_mode & ACCESSPERMS);  // Not every disk has modes.

  std::unique_ptr<OutputFile> output = wrap(io::File(descriptor, path));
  output->temporary_ = temporary;
  output->destination_ = destination;
  return output;
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status OutputFile::Write(std::span<const std::byte> bytes) { return WriteAll(file_, bytes); }

absl::Status OutputFile::Commit() {
  if (temporary_.empty()) return absl::OkStatus();
  // A network file system reports a failed write only when a descriptor is closed.
  if (close(dup(file_.descriptor())) != 0 ||
      std::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    return io::ErrnoError(errno, "write", file_.name());
  }
  temporary_.clear();
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
