#include "hdf5/reader.h"

#include <algorithm>
#include <utility>

#include "records.h"
#include "tensorslice/internal/status_macros.h"
#include "worker_pool.h"

namespace tensorslice::hdf5 {

absl::StatusOr<bool> HasSignature(const format::HeaderSource& file) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  for (int64_t at = 0; at <= file.size() - std::ssize(kSignature);
       at = std::max<int64_t>(512, 2 * at)) {
    TS_ASSIGN_OR_RETURN(const std::string start, file.Read(at, std::ssize(kSignature)));
    if (start == kSignature) return true;
    if (at == 0 && start.starts_with("CDF")) break;
  }
  return false;
}

Reader::Reader(const std::shared_ptr<Admission>& admission)
    : workers_(std::make_shared<WorkerPool>(admission)) {
  admission->AddEvictor([weak_workers = std::weak_ptr(workers_)] {
    const auto workers = weak_workers.lock();
    return workers != nullptr && workers->EndOneUnusedSince(absl::InfiniteFuture());
  });
}

// The contents are built once the worker is done, so that the memory of both is not needed at once.
absl::StatusOr<format::Contents> Reader::Describe(const Blob& blob,
                                                  const format::HeaderSource& file,
                                                  std::optional<std::string_view> key) {
  const Question question{key ? FrameKind::kDescribeKey : FrameKind::kDescribeAll,
                          key.value_or("")};
  TS_ASSIGN_OR_RETURN(Answer answer, workers_->Ask(question, blob, file));
  format::Contents::Builder builder(file);
  for (std::string& item : answer.items) {
    const std::string record = std::move(item);
    answer.ticket->Return(std::ssize(record));
    TS_RETURN_IF_ERROR(AddRecord(record, file, *workers_, builder));
  }
  return std::move(builder).Finish();
}

void Reader::EndHelpersUnusedSince(absl::Time time) {
  while (workers_->EndOneUnusedSince(time)) {
  }
}

}  // namespace tensorslice::hdf5
