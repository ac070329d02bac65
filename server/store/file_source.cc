// Three ways from a file to a result, fastest first:
//
// 1. Mapped and in the page cache: the kernel reads the mapping, as it would any memory.
// 2. Mapped and cold: the system's read-ahead, which knows nothing of strides, is off. The spans
//    that a piece of the result needs are requested all at once, and then the kernel runs.
// 3. Not mapped: those spans are read into scratch memory, and the kernel runs on that.
#include "file_source.h"

#include <sys/resource.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "pieces.h"
#include "server/spool.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20U;
constexpr int64_t kMaxScratchBytes = Spool::kMaxScratchBytes;
constexpr int64_t kMaxPrefetchBytes = 16 * kMiB;
constexpr int64_t kMaxQuickFetchCost = kMiB / 2;

// Whether the spans, laid back to back, are the output.
bool IsVerbatim(const StridedCopy& packed) {
  int64_t stride = packed.element_bytes;
  for (size_t i = packed.axes.size(); i-- > 0; stride *= packed.axes[i].count) {
    if (packed.axes[i].list != nullptr || packed.axes[i].byte_stride != stride) return false;
  }
  return packed.swap_bytes == 1;
}

// `range` of `copy`, for a tensor that starts at `data_offset` of `file`.
absl::Status ReadRange(const io::File& file, int64_t data_offset, const StridedCopy& copy,
                       ElementRange range, const Backend& backend, std::span<std::byte> out) {
  Buffer scratch;
  const auto read_piece = [&](const StridedCopy&, const Footprint& spans,
                              std::span<std::byte> piece_out) -> absl::Status {
    const bool verbatim = IsVerbatim(spans.packed_copy());
    const int64_t bytes = spans.span_count() * spans.span_bytes();
    if (!verbatim && std::ssize(scratch.bytes()) < bytes) {
      TS_ASSIGN_OR_RETURN(scratch, Buffer::Allocate(bytes));
    }
    const std::span<std::byte> packed = verbatim ? piece_out : scratch.bytes().first(bytes);
    for (int64_t i = 0; i < spans.span_count(); ++i) {
      TS_RETURN_IF_ERROR(file.ReadAt(data_offset + spans.SpanOffset(i),
                                     packed.subspan(i * spans.span_bytes(), spans.span_bytes())));
    }
    return verbatim ? absl::OkStatus() : backend.Copy(spans.packed_copy(), packed, piece_out);
  };
  return CopyInPieces(copy, range, backend, kMaxScratchBytes, read_piece, out);
}

// Touches a few of the range's elements, and tells whether this thread has had to wait for a page
// since it last asked. What the samples miss, the copy runs into, and the next range learns of.
bool LooksCold(const StridedCopy& copy, ElementRange range, std::span<const std::byte> data) {
  for (const int64_t element : {range.begin, range.begin + range.size() / 2, range.end - 1}) {
    int64_t offset = copy.byte_offset;
    int64_t rest = element;
    for (size_t i = copy.axes.size(); i-- > 0; rest /= copy.axes[i].count) {
      offset += copy.axes[i].ByteOffset(rest % copy.axes[i].count);
    }
    const volatile std::byte* sample = &data[offset];
    [[maybe_unused]] const std::byte touched = *sample;
  }
  thread_local int64_t major_faults = 0;
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return std::exchange(major_faults, usage.ru_majflt) != usage.ru_majflt;
}

class StoredSource final : public Source {
 public:
  // `mapped` is the tensor's bytes, unless they are to be read with pread.
  StoredSource(const FoundTensor& tensor, std::optional<std::span<const std::byte>> mapped,
               std::shared_ptr<WindowCache> windows)
      : Source(tensor.stored.layout, tensor.file->version()),
        file_(tensor.file),
        data_offset_(tensor.stored.byte_offset),
        mapped_(mapped),
        windows_(std::move(windows), /*may_wait=*/!mapped) {}

  bool Blocks() const override { return !mapped_; }
  absl::Status Verify() const override { return file_->Verify(); }

  bool IsQuick(const Plan& plan) const override {
    return mapped_ && file_->IsWarm() &&
           FetchCost(*plan.copy(), {0, plan.result().element_count()}) <= kMaxQuickFetchCost;
  }

  int64_t ScratchBytes(const Plan& plan) const override {
    const int64_t fetched = mapped_ ? 0 : std::min(kMaxScratchBytes, layout().spec.byte_count());
    if (layout().axis_order != AxisOrder::kColumnMajor) return fetched;
    // A window, and as much again in which to gather it before it is turned.
    return fetched + 2 * std::min(windows_.max_bytes(), plan.result().byte_count());
  }

  absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                   std::span<std::byte> out) const override {
    if (range.size() == 0) return absl::OkStatus();
    const StridedCopy& copy = *plan.copy();
    const bool in_memory = mapped_ && !LooksCold(copy, range, *mapped_);
    if (!in_memory) file_->NoteWait();
    const auto compute = [&](ElementRange part, std::span<std::byte> part_out) {
      return in_memory ? plan.Run(backend, *mapped_, part, part_out)
                       : Fetch(copy, part, backend, part_out);
    };
    if (layout().axis_order == AxisOrder::kColumnMajor && windows_.PayOff(copy, range, in_memory)) {
      return windows_.Copy(copy, range, compute, out);
    }
    return compute(range, out);
  }

 private:
  absl::Status Fetch(const StridedCopy& copy, ElementRange range, const Backend& backend,
                     std::span<std::byte> out) const {
    if (!mapped_) return ReadRange(file_->file(), data_offset_, copy, range, backend, out);
    const auto copy_piece = [&](const StridedCopy& piece, const Footprint& spans,
                                std::span<std::byte> piece_out) {
      Prefetch(spans);
      return backend.Copy(piece, *mapped_, piece_out);
    };
    TS_RETURN_IF_ERROR(CopyInPieces(copy, range, backend, kMaxPrefetchBytes, copy_piece, out));

    // A stream will ask for the following ranges next: the disk can work on those meanwhile.
    constexpr int64_t kRangesAhead = 8;
    ElementRange ahead{range.end, range.end};
    ahead.end += std::min(copy.ElementCount() - range.end, kRangesAhead * range.size());
    if (FetchCost(copy, ahead) <= kMaxPrefetchBytes) {
      copy.ForEachBox(ahead, [&](const StridedCopy& box) { Prefetch(SpansOf(box)); });
    }
    return absl::OkStatus();
  }

  void Prefetch(const Footprint& spans) const {
    for (int64_t i = 0; i < spans.span_count(); ++i) {
      file_->file().Prefetch(data_offset_ + spans.SpanOffset(i), spans.span_bytes());
    }
  }

  std::shared_ptr<const OpenFile> file_;
  int64_t data_offset_;
  std::optional<std::span<const std::byte>> mapped_;
  Windows windows_;
};

class PrivateFileSource final : public Source {
 public:
  PrivateFileSource(std::shared_ptr<const io::File> file, int64_t offset, const TensorSpec& spec)
      : Source(Layout{spec}, ""), file_(std::move(file)), offset_(offset) {}

  bool Blocks() const override { return true; }

  absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                   std::span<std::byte> out) const override {
    return ReadRange(*file_, offset_, *plan.copy(), range, backend, out);
  }

 private:
  std::shared_ptr<const io::File> file_;
  int64_t offset_;
};

}  // namespace

SourceFactory::SourceFactory(const StoreOptions& options)
    : mode_(options.read_mode), windows_(std::make_shared<WindowCache>(options.window_bytes)) {}

absl::StatusOr<std::shared_ptr<const Source>> SourceFactory::Make(const FoundTensor& tensor) const {
  std::optional<std::span<const std::byte>> mapped;
  if (mode_ == ReadMode::kMap) {
    TS_ASSIGN_OR_RETURN(const std::span<const std::byte> file, tensor.file->Map());
    mapped = file.subspan(tensor.stored.byte_offset, tensor.stored.layout.spec.byte_count());
  }
  return std::make_shared<const StoredSource>(tensor, mapped, windows_);
}

std::shared_ptr<const Source> MakePrivateFileSource(std::shared_ptr<const io::File> file,
                                                    int64_t offset, const TensorSpec& spec) {
  return std::make_shared<const PrivateFileSource>(std::move(file), offset, spec);
}

}  // namespace tensorslice::server
