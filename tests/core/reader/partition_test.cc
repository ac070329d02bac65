#include "reader/partition.h"

#include <gmock/gmock.h>

#include <functional>
#include <numeric>
#include <set>
#include <vector>

#include "core/plan/slice_model.h"
#include "support/status.h"

namespace tensorslice {
namespace {

using test::IsOk;
using test::Must;

int64_t Product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

// Cells hold one byte for each element, in row-major order.
Grid GridOf(const Shape& shape, const Shape& cell, Shape cells_in_a_file = {}) {
  cells_in_a_file.resize(shape.size(), 1);
  const Layout layout{Must(TensorSpec::Make(DataType::kUint8, cell))};
  return Must(Grid::Make(shape, cell, layout.ByteStrides(), cells_in_a_file));
}

// Calls `visit` with the offset that each element is read at, and the one that it is written at.
void Walk(const Transfer& transfer, const std::function<void(int64_t, int64_t)>& visit,
          size_t loop = 0, int64_t from = 0, int64_t to = 0) {
  if (loop == transfer.copy.axes.size()) return visit(transfer.copy.byte_offset + from, to);
  const CopyAxis& axis = transfer.copy.axes[loop];
  for (int64_t i = 0; i < axis.count; ++i) {
    Walk(transfer, visit, loop + 1,
         from + axis.byte_stride * (axis.list != nullptr ? axis.list[i] : i),
         to + i * transfer.out_strides[loop]);
  }
}

Transfer TransferOf(int64_t first, const std::vector<CopyAxis>& loops) {
  Transfer transfer{.copy = {.element_bytes = 1, .byte_offset = first}};
  int64_t stride = 1;
  for (const CopyAxis& loop : loops) stride *= loop.count;
  for (const CopyAxis& loop : loops) transfer.AppendAxis(loop, stride /= loop.count);
  return transfer;
}

struct Outcome {
  std::vector<int64_t> elements;  // The number of the element that each place of the output gets.
  std::set<int64_t> cells;
  int64_t pieces = 0;
  int64_t reserved_bytes = 0;
};

Outcome Cut(const Grid& grid, const Transfer& transfer) {
  std::vector<std::byte> out(transfer.OutBytes());
  Outcome outcome{std::vector<int64_t>(out.size(), -1)};
  std::deque<Partition> partitions;
  const auto reserve = [&](int64_t bytes) {
    outcome.reserved_bytes += bytes;
    return absl::OkStatus();
  };
  EXPECT_TRUE(IsOk(Partition::Append(grid, transfer, out, reserve, partitions)));
  for (const Partition& partition : partitions) {
    for (int64_t position = 0; position < partition.cell_count(); ++position) {
      const Coordinates cell = grid.PositionOf(partition.CellAt(position));
      outcome.cells.insert(partition.CellAt(position));
      const auto follow = [&](const Transfer& piece, std::span<std::byte> part) {
        ++outcome.pieces;
        Walk(piece, [&](int64_t from, int64_t to) {
          EXPECT_TRUE(from >= 0 && from < Product(grid.cell_shape()));
          int64_t element = 0;
          for (size_t axis = 0; axis < grid.rank(); ++axis) {
            const int64_t at = cell[axis] * grid.cell_shape()[axis] +
                               from / grid.cell_strides()[axis] % grid.cell_shape()[axis];
            EXPECT_LT(at, grid.shape()[axis]);
            element = element * grid.shape()[axis] + at;
          }
          EXPECT_EQ(std::exchange(outcome.elements.at(part.data() - out.data() + to), element), -1);
        });
        return absl::OkStatus();
      };
      EXPECT_TRUE(IsOk(partition.ForEachPiece(position, follow)));
    }
  }
  return outcome;
}

std::vector<int64_t> ElementsOf(const Transfer& transfer) {
  std::vector<int64_t> elements(transfer.OutBytes());
  Walk(transfer, [&](int64_t from, int64_t to) { elements[to] = from; });
  return elements;
}

TEST(Partition, ABoxIsOnePieceInEachCellThatItTouches) {
  const Transfer box = TransferOf(3 * 100 + 8, {{20, 100}, {15, 1}});
  const Outcome outcome = Cut(GridOf({50, 100}, {10, 10}), box);
  EXPECT_EQ(outcome.elements, ElementsOf(box));
  EXPECT_THAT(outcome.cells, testing::ElementsAre(0, 1, 2, 10, 11, 12, 20, 21, 22));
  EXPECT_EQ(outcome.pieces, 9);
}

TEST(Partition, RowsThatRunTogetherAreStillOnePieceACell) {
  const Transfer all = TransferOf(0, {{40 * 30, 1}});
  const Outcome outcome = Cut(GridOf({40, 30}, {16, 16}), all);
  EXPECT_EQ(outcome.elements, ElementsOf(all));
  EXPECT_EQ(outcome.pieces, 3 * 2);
}

TEST(Partition, ALongStepSkipsCells) {
  EXPECT_THAT(Cut(GridOf({1000}, {10}), TransferOf(999, {{4, -300}})).cells,
              testing::ElementsAre(9, 39, 69, 99));
}

// As z[:200].reshape(-1, 500).T has them.
TEST(Partition, LoopsThatCrossRowsTakeFarLessMemoryThanATableWould) {
  const Transfer turned = TransferOf(0, {{500, 1}, {204, 500}});
  const Outcome outcome = Cut(GridOf({512, 512}, {256, 256}), turned);
  EXPECT_EQ(outcome.elements, ElementsOf(turned));
  EXPECT_LT(outcome.reserved_bytes, 500 * 204);
}

// As x[:, [7, 2, 90, 31]] has them in a flat array, whose blocks here hold ten rows each.
TEST(Partition, ListedColumnsAreOnePieceABlock) {
  const IndexList list = {7, 2, 90, 31};
  const Transfer columns = TransferOf(0, {{50, 100}, {4, 1, list.data()}});
  const Outcome outcome = Cut(GridOf({5000}, {1000}), columns);
  EXPECT_EQ(outcome.elements, ElementsOf(columns));
  EXPECT_EQ(outcome.pieces, 5);
}

TEST(Partition, StopsAtTheFirstRefusalOfMemory) {
  std::vector<std::byte> out(1000);
  std::deque<Partition> partitions;
  int asked = 0;
  const auto reserve = [&](int64_t) {
    return ++asked < 3 ? absl::OkStatus() : absl::AbortedError("");
  };
  EXPECT_TRUE(absl::IsAborted(Partition::Append(GridOf({1000}, {1}), TransferOf(0, {{1000, 1}}),
                                                out, reserve, partitions)));
  EXPECT_EQ(asked, 3);
}

TEST(Partition, AnyLoopsOverAnyGridReadEachElementFromItsCell) {
  test::Random random(29);
  for (int round = 0; round < 4000;) {
    Shape shape(random.Between(0, 4));
    Shape cell;
    Shape cells_in_a_file;
    for (int64_t& length : shape) {
      length = random.Between(1, 9);
      cell.push_back(random.Between(1, length + 1));
      cells_in_a_file.push_back(random.Between(1, 3));
    }
    const Grid grid = GridOf(shape, cell, cells_in_a_file);
    std::deque<IndexList> lists;
    std::vector<CopyAxis> loops(random.Between(0, 3));
    for (CopyAxis& loop : loops) {
      const int64_t pitch = shape.empty() ? 0 : grid.pitches()[random.Bits() % shape.size()];
      loop = {random.Between(1, 7),
              random.OneIn(3) ? random.Between(-12, 12) : pitch * random.Between(-2, 2)};
      if (!random.OneIn(4)) continue;
      IndexList& list = lists.emplace_back(loop.count);
      for (int64_t& entry : list) entry = random.Between(0, 6);
      loop.list = list.data();
    }
    const std::vector<int64_t> reach = ElementsOf(TransferOf(0, loops));
    const auto [lowest, highest] = std::ranges::minmax(reach);
    if (highest - lowest >= Product(shape)) continue;
    const Transfer transfer =
        TransferOf(random.Between(-lowest, Product(shape) - 1 - highest), loops);
    ASSERT_EQ(Cut(grid, transfer).elements, ElementsOf(transfer)) << "round " << round;
    ++round;
  }
}

}  // namespace
}  // namespace tensorslice
