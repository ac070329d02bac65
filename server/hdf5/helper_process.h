#pragma once

#include <sys/types.h>

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "format/header_source.h"
#include "io/file.h"
#include "protocol.h"

namespace tensorslice::hdf5 {

// A running tensorslice-hdf5, for one thread at a time. Destroying it kills the process.
class HelperProcess {
 public:
  static absl::StatusOr<std::unique_ptr<HelperProcess>> Start();

  HelperProcess(pid_t id, io::File socket) : id_(id), socket_(std::move(socket)) {}
  ~HelperProcess();

  // Whether it has ended while nothing was asked of it.
  bool HasGone() const;

  // Sends what is not answered. A failure shows in the next Ask.
  void Tell(FrameKind kind, std::string_view body = "") const;

  // Sends a question, and serves the helper's reads from `file` until it is answered. After an
  // error the helper is of no further use.
  absl::Status Ask(FrameKind kind, std::string_view body, const format::HeaderSource& file,
                   absl::FunctionRef<absl::Status(std::string_view)> on_item);

 private:
  absl::Status ServeRead(std::string_view request, const format::HeaderSource& file) const;

  // Ends it, and returns its status as waitpid gives that.
  int End();
  absl::Status WhyItStopped();

  pid_t id_;  // It is 0 once it has ended.
  const io::File socket_;
};

}  // namespace tensorslice::hdf5
