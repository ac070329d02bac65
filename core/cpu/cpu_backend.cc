#include "tensorslice/cpu_backend.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/blocked_range2d.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "kernels.h"
#include "row_copy.h"

namespace tensorslice {
namespace {

// oneTBB halves a range while it is above its grain, so a grain is two tasks.
size_t Grain(int64_t min_task_bytes, int64_t item_bytes, int64_t min_items) {
  return 2 * static_cast<size_t>(std::max(min_task_bytes / item_bytes, min_items));
}

// Calls `run` with parts of `out` that are whole elements, and with the offset of each.
void ForEachPart(std::span<std::byte> out, int element_bytes, int64_t min_task_bytes,
                 absl::FunctionRef<void(int64_t, std::span<std::byte>)> run) {
  if (std::ssize(out) / 2 < min_task_bytes) return run(0, out);
  const tbb::blocked_range<int64_t> elements(0, std::ssize(out) / element_bytes,
                                             Grain(min_task_bytes, element_bytes, 1));
  tbb::parallel_for(elements, [&](const tbb::blocked_range<int64_t>& part) {
    run(part.begin(), out.subspan(part.begin() * element_bytes, part.size() * element_bytes));
  });
}

void RunBlocks(const cpu::RowCopy& copy, int64_t min_task_bytes) {
  const auto [rows, columns] = copy.whole();
  const int64_t row_cost = columns.size() * copy.CellCost();
  if (rows.size() * row_cost / 2 < min_task_bytes) return copy.Run(copy.whole());
  const tbb::blocked_range2d<int64_t> blocks(
      0, rows.size(), Grain(min_task_bytes, row_cost, copy.min_rows()),  //
      0, columns.size(),
      Grain(min_task_bytes, copy.min_rows() * copy.CellCost(), copy.min_columns()));
  tbb::parallel_for(blocks, [&](const tbb::blocked_range2d<int64_t>& block) {
    copy.Run(
        {{block.rows().begin(), block.rows().end()}, {block.cols().begin(), block.cols().end()}});
  });
}

}  // namespace

std::string CpuBackend::Describe() const {
  return absl::StrFormat("cpu (%s)", cpu::BestKernels().instruction_set);
}

absl::Status CpuBackend::Copy(const StridedCopy& copy, std::span<const std::byte> source,
                              std::span<std::byte> out) const {
  RunBlocks(cpu::RowCopy(copy, source.data(), out), options_.min_task_bytes);
  if (copy.swap_bytes > 1) {
    ForEachPart(out, copy.swap_bytes, options_.min_task_bytes,
                [&](int64_t /*first*/, std::span<std::byte> part) {
                  cpu::BestKernels().swap_bytes(part, copy.swap_bytes);
                });
  }
  return absl::OkStatus();
}

absl::Status CpuBackend::Fill(const Progression& progression, ElementRange range,
                              std::span<std::byte> out) const {
  ForEachPart(out, ByteWidth(progression.type), options_.min_task_bytes,
              [&](int64_t first, std::span<std::byte> part) {
                cpu::BestKernels().fill(progression, range.begin + first, part);
              });
  return absl::OkStatus();
}

}  // namespace tensorslice
