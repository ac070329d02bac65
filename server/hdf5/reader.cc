#include "hdf5/reader.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "format/netcdf.h"
#include "records.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "worker_pool.h"

namespace tensorslice::hdf5 {
namespace {

// A writer holds back part of what it has written, and its index then leads to wrong chunks.
absl::Status CheckNoWriter(const Blob& blob) {
  if (!blob.IsLockedByWriter()) return absl::OkStatus();
  return Error(ErrorReason::kSourceChanged,
               "a writer holds it open; it is served once that has closed it");
}

// The contents are built once the worker is done, so that the memory of both is not needed at once.
absl::StatusOr<format::Contents> Describe(WorkerPool& workers, const Blob& blob,
                                          const format::HeaderSource& file,
                                          format::KeyQuery query) {
  TS_RETURN_IF_ERROR(CheckNoWriter(blob));
  TS_RETURN_IF_ERROR(format::CheckHdf5(file));
  const Question question{query.is_alone ? FrameKind::kDescribeKey : FrameKind::kDescribeAll,
                          query.key};
  TS_ASSIGN_OR_RETURN(Answer answer, workers.Ask(question, blob, file));
  format::Contents::Builder builder(file);
  for (std::string& item : answer.items) {
    const std::string record = std::move(item);
    answer.ticket->Return(std::ssize(record));
    TS_RETURN_IF_ERROR(AddRecord(record, file, workers, builder));
  }
  return std::move(builder).Finish();
}

}  // namespace

Reader::Reader(const std::shared_ptr<Admission>& admission, int cores)
    : workers_(std::make_shared<WorkerPool>(admission, cores)) {
  admission->AddEvictor([weak_workers = std::weak_ptr(workers_)] {
    const auto workers = weak_workers.lock();
    return workers != nullptr && workers->EndOneUnusedSince(absl::InfiniteFuture());
  });
}

format::Format Reader::Row() const {
  format::Format row = format::FormatTable().WithSuffix(".h5");
  row.read = nullptr;
  row.read_key = std::bind_front(Describe, std::ref(*workers_));
  return row;
}

void Reader::EndHelpersUnusedSince(absl::Time time) {
  while (workers_->EndOneUnusedSince(time)) {
  }
}

}  // namespace tensorslice::hdf5
