#include "tensorslice/batch.h"

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice {
namespace {

absl::Status WithPosition(const absl::Status& status, std::string_view kind,
                          std::optional<int64_t> ErrorDetails::* field, int64_t position,
                          int64_t count) {
  ErrorDetails details = DetailsOf(status);
  details.*field = position;
  const std::string context = absl::StrFormat("%s %d", kind, position);
  return WithDetails(count > 1 ? WithContext(status, context) : status, details);
}

}  // namespace

Batch Batch::OfSteps(BatchSource source, Steps steps) {
  Batch batch;
  batch.sources.push_back(std::move(source));
  batch.operations.push_back({.steps = std::move(steps)});
  return batch;
}

absl::Status BlameOperation(const absl::Status& status, int64_t position, int64_t count) {
  return WithPosition(status, "operation", &ErrorDetails::operation, position, count);
}

absl::Status BlameSource(const absl::Status& status, int64_t position, int64_t count) {
  return WithPosition(status, "source", &ErrorDetails::source, position, count);
}

Batch Batch::Of(BatchSource source, SliceOperation slice) {
  Batch batch;
  batch.sources.push_back(std::move(source));
  batch.operations.emplace_back().kind = std::move(slice);
  return batch;
}

absl::StatusOr<int64_t> Manifest::ByteCount() const {
  int64_t total = 0;
  for (const TensorSpec& result : results) {
    const auto sum = CheckedAdd(total, result.byte_count());
    if (!sum) {
      return Error(ErrorReason::kLimitExceeded, "the results together pass 2^63 - 1 bytes");
    }
    total = *sum;
  }
  return total;
}

}  // namespace tensorslice
