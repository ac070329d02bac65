#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "commands/commands.h"
#include "commands/local_tensor.h"

namespace tensorslice::cli {

// An operation on a stored tensor or on a local file, or a range. Parts of its result can be
// fetched, and all come from one version.
class Subject {
 public:
  // `context` must outlive the subject. Makes no call to the server. If it `decodes`, the operation
  // is on the source's decoded values.
  static absl::StatusOr<Subject> Open(const SourceArgument& source, Operation operation,
                                      bool decodes, const Context& context);
  Subject(Batch batch, const Context& context) : context_(context), batch_(std::move(batch)) {}

  const LocalTensor* local() const { return local_ ? &*local_ : nullptr; }

  // Asks the server what the results would be, and pins the versions.
  absl::StatusOr<Manifest> Validate();

  // Run the operation with `more` steps after it, under a progress bar.
  absl::Status Stream(const Steps& more, const Receiver& receiver, const Steps& endings = {});
  absl::StatusOr<Tensor> Fetch(const Steps& more);

  // Runs it once for each of `endings`, a last step, in one call.
  absl::StatusOr<std::vector<Tensor>> FetchEach(const Steps& more, const Steps& endings);

  // Fetches what printing shows of `result`, which Validate has given.
  absl::StatusOr<Tensor> FetchShown(const TensorSpec& result);

  // Reports the bytes sent and received, under --verbose.
  void ReportTraffic() const;

 private:
  const Context& context_;
  std::optional<LocalTensor> local_;
  Batch batch_;
  std::string version_;
  int64_t sent_bytes_ = 0;
  int64_t received_bytes_ = 0;
};

// Runs `call` under a progress bar. `local` is the file that the call sends, or null. If that file
// changes, the call is stopped before the server can act on what it was sent.
absl::Status WithProgress(const Context& context, const LocalTensor* local,
                          absl::FunctionRef<absl::Status(const CallOptions&)> call);

void ReportTraffic(const Context& context, int64_t sent, int64_t received,
                   const std::string& version);

}  // namespace tensorslice::cli
