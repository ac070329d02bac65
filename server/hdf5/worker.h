// The server's ends of the helper process and of the workers that it forks.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "budget/admission.h"
#include "format/header_source.h"
#include "io/file.h"
#include "protocol.h"

namespace tensorslice::hdf5 {

using Tickets = std::vector<std::shared_ptr<Ticket>>;

struct Question {
  FrameKind kind;
  std::string_view body;
};

struct Answer {
  std::shared_ptr<Ticket> ticket;  // Covers the items.
  std::vector<std::string> items;
};

// A confined process that runs libhdf5, for one thread at a time. Destroying it kills the process.
class Worker {
 public:
  enum class Health : uint8_t { kSound, kSpoiled, kOutOfMemory };

  explicit Worker(io::File socket) : socket_(std::move(socket)), channel_(socket_.descriptor()) {}

  // Whether the process has ended while nothing was asked of it.
  bool HasGone() const;

  // Makes the next questions be about another file, as kOpen says. A failure shows in the next Ask.
  void Open(int64_t file_bytes, int64_t anticipated_reads, std::string_view start);

  // Serves the worker's reads from `file` until the question is answered, or the thread's StopScope
  // ends. The answer's memory is added to `ticket`.
  absl::StatusOr<Answer> Ask(Question question, const format::HeaderSource& file,
                             std::shared_ptr<Ticket> ticket);

  // Only a sound worker may be asked again. A spoiled one may still have given a whole answer.
  Health health() const { return health_; }

 private:
  absl::Status Converse(const format::HeaderSource& file, Answer& answer);
  absl::Status ExplainEnd(int wait_status);

  io::File socket_;
  Channel channel_;
  Health health_ = Health::kSound;
};

// A running tensorslice-hdf5, which reads no file itself. Destroying it kills the process and all
// of its workers. Thread-safe.
class Helper {
 public:
  // `tickets` cover the process's memory.
  static absl::StatusOr<std::unique_ptr<Helper>> Start(Tickets tickets);

  Helper(pid_t id, io::File socket, Tickets tickets)
      : id_(id), socket_(std::move(socket)), tickets_(std::move(tickets)) {}
  ~Helper();

  bool HasGone() const;

  // Returns at once: the worker can be asked while it is still being forked.
  absl::StatusOr<Worker> Fork(int64_t allowance_bytes) const;

 private:
  const pid_t id_;
  const io::File socket_;
  const Tickets tickets_;
};

}  // namespace tensorslice::hdf5
