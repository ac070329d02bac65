#include "hdf5/reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/time/clock.h"
#include "helper_process.h"
#include "records.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::hdf5 {
namespace {

constexpr size_t kMaxIdleHelpers = 4;

}  // namespace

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

Reader::Reader(std::shared_ptr<Admission> admission) : admission_(std::move(admission)) {}
Reader::~Reader() = default;

absl::StatusOr<format::Contents> Reader::Describe(const Blob& blob,
                                                  const format::HeaderSource& file,
                                                  std::optional<std::string_view> /*key*/) {
  const std::string& fingerprint = blob.description().fingerprint;
  format::Contents::Builder builder(file);
  TS_RETURN_IF_ERROR(WithHelper(fingerprint, file, [&](HelperProcess& helper) {
    return helper.Ask(FrameKind::kDescribe, "", file, [&](std::string_view record) {
      return AddRecord(record, file, *this, builder);
    });
  }));
  return std::move(builder).Finish();
}

absl::StatusOr<std::vector<ChunkPlace>> Reader::Locate(const std::string& fingerprint,
                                                       const format::HeaderSource& file,
                                                       uint64_t dataset,
                                                       std::span<const int64_t> corners,
                                                       int64_t count) {
  std::vector<int64_t> question = {static_cast<int64_t>(dataset), count};
  question.insert(question.end(), corners.begin(), corners.end());
  std::string answer;
  const auto keep = [&answer](std::string_view item) {
    answer = item;
    return absl::OkStatus();
  };
  TS_RETURN_IF_ERROR(WithHelper(fingerprint, file, [&](HelperProcess& helper) {
    return helper.Ask(FrameKind::kLocate, AsText<int64_t>(question), file, keep);
  }));
  std::vector<ChunkPlace> places(count);
  if (answer.size() != std::span(places).size_bytes())
    return Error(ErrorReason::kDamagedFile, "libhdf5 gave no answer for its chunks");
  answer.copy(reinterpret_cast<char*>(places.data()), answer.size());
  for (const ChunkPlace& place : places) {
    if (place.offset >= 0) TS_RETURN_IF_ERROR(file.Require(place.offset, place.bytes));
  }
  return places;
}

void Reader::EndHelpersUnusedSince(absl::Time time) {
  std::list<Idle> ended;
  const MutexLock lock(mutex_);
  while (!idle_.empty() && idle_.front().since < time)
    ended.splice(ended.end(), idle_, idle_.begin());
}

Reader::Idle Reader::TakeIdle(const std::string& fingerprint) {
  const MutexLock lock(mutex_);
  auto found = std::ranges::find(idle_, fingerprint, &Idle::fingerprint);
  if (found == idle_.end()) found = idle_.begin();
  if (found == idle_.end()) return {};
  Idle taken = std::move(*found);
  idle_.erase(found);
  return taken;
}

absl::Status Reader::WithHelper(const std::string& fingerprint, const format::HeaderSource& file,
                                absl::FunctionRef<absl::Status(HelperProcess&)> use) {
  Idle lent = TakeIdle(fingerprint);
  const bool is_new = lent.helper == nullptr || lent.helper->HasGone();
  if (is_new) {
    TS_ASSIGN_OR_RETURN(lent.helper, HelperProcess::Start());
  }
  if (is_new || lent.fingerprint != fingerprint) {
    const int64_t size = file.size();
    if (!is_new) lent.helper->Tell(FrameKind::kClose);
    lent.helper->Tell(FrameKind::kOpen, AsText(std::span(&size, 1)));
  }
  TS_RETURN_IF_ERROR(use(*lent.helper));
  const MutexLock lock(mutex_);
  if (idle_.size() < kMaxIdleHelpers)
    idle_.push_back({std::move(lent.helper), fingerprint, absl::Now()});
  return absl::OkStatus();
}

}  // namespace tensorslice::hdf5
