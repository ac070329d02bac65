#include "commands/needed_part.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "commands/unpack.h"
#include "streams.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {
namespace {

constexpr int64_t kSmallBytes = int64_t{1} << 20U;
constexpr int64_t kMaxBytesInMemory = int64_t{64} << 20U;

// Writes the elements of a view that has no padding to a file, in order.
class Gather {
 public:
  Gather(const TensorView& whole, const io::File& file)
      : source_(whole.bytes()), width_(ByteWidth(whole.spec().type())), file_(file) {}

  absl::Status All(const View& view) && {
    if (view.result.element_count() > 0) TS_RETURN_IF_ERROR(Visit(view.loops, view.origin));
    return WriteAll(file_, pending_);
  }

 private:
  absl::Status Visit(std::span<const Loop> loops, int64_t offset) {
    if (loops.empty()) return Put(source_.subspan(offset, width_));
    for (const Segment& segment : loops.front().segments) {
      if (loops.size() == 1 && segment.list == nullptr && segment.step == width_) {
        TS_RETURN_IF_ERROR(Put(source_.subspan(offset + segment.offset, segment.count * width_)));
        continue;
      }
      for (int64_t i = 0; i < segment.count; ++i)
        TS_RETURN_IF_ERROR(Visit(loops.subspan(1), offset + segment.OffsetAt(i)));
    }
    return absl::OkStatus();
  }

  absl::Status Put(std::span<const std::byte> bytes) {
    if (std::ssize(pending_) + std::ssize(bytes) > kSmallBytes) {
      TS_RETURN_IF_ERROR(WriteAll(file_, pending_));
      pending_.clear();
      if (std::ssize(bytes) > kSmallBytes) return WriteAll(file_, bytes);
    }
    pending_.insert(pending_.end(), bytes.begin(), bytes.end());
    return absl::OkStatus();
  }

  const std::span<const std::byte> source_;
  const int64_t width_;
  const io::File& file_;
  std::vector<std::byte> pending_;
};

absl::StatusOr<io::File> MakeRoomFor(int64_t bytes) {
  constexpr const char* kName = "the part to send";
  if (bytes > kMaxBytesInMemory) return MakeTemporaryFile(kName);
  const int descriptor = memfd_create("part", MFD_CLOEXEC);
  if (descriptor < 0) return io::ErrnoError(errno, "make room for", kName);
  return io::File(descriptor, kName);
}

}  // namespace

absl::StatusOr<std::optional<NeededPart>> NeededPart::Of(const TensorView& whole,
                                                         const Operation& operation) {
  const TensorSpec& spec = whole.spec();
  if (spec.byte_count() <= kSmallBytes) return std::nullopt;
  const auto steps =
      ToSteps(std::get<SliceOperation>(operation.kind), operation.steps, spec.shape());
  if (!steps.ok() || !ValidateSteps(*steps, spec).ok()) return std::nullopt;
  Steps picking;
  Steps remaining;
  bool has_padded = false;
  for (const Step& step : *steps) {
    has_padded |= std::holds_alternative<PadStep>(step);
    (has_padded || std::holds_alternative<CastStep>(step) ? remaining : picking).push_back(step);
  }
  const absl::StatusOr<View> view = View::Make(picking, spec, whole.layout().ByteStrides());
  if (!view.ok() || view->result.byte_count() > spec.byte_count() / 4 * 3) return std::nullopt;

  const int64_t bytes = view->result.byte_count();
  TS_ASSIGN_OR_RETURN(const io::File file, MakeRoomFor(bytes));
  TS_RETURN_IF_ERROR(Gather(whole, file).All(*view));
  std::unique_ptr<io::Mapping> mapping;
  if (bytes > 0) {
    TS_ASSIGN_OR_RETURN(mapping, io::Mapping::Make(file, bytes));
  }
  TS_ASSIGN_OR_RETURN(
      TensorView part,
      TensorView::Make({view->result, AxisOrder::kRowMajor, whole.layout().byte_order},
                       mapping != nullptr ? mapping->bytes() : std::span<const std::byte>()));
  return NeededPart{std::move(mapping), std::move(part), std::move(remaining)};
}

}  // namespace tensorslice::cli
