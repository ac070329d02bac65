#include "reader/grid.h"

#include <algorithm>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

absl::StatusOr<Grid> Grid::Make(const Shape& shape, Shape cell_shape, PerAxis<int64_t> cell_strides,
                                Shape cells_in_a_file, int64_t cell_offset) {
  constexpr int64_t kLargest = INT64_MAX / 128;  // Sums of a few for each axis must fit too.
  bool fits = true;
  const auto times = [&fits](int64_t a, int64_t b) {
    const int64_t product = CheckedMultiply(a, b).value_or(INT64_MAX);
    fits &= product <= kLargest;
    return fits ? product : 1;
  };
  Grid grid;
  grid.shape_ = shape;
  grid.cell_shape_ = std::move(cell_shape);
  grid.cell_strides_ = std::move(cell_strides);
  grid.cell_offset_ = cell_offset;
  grid.file_shape_ = std::move(cells_in_a_file);
  for (Shape* each : {&grid.pitches_, &grid.pitches_of_files_, &grid.pitches_in_a_file_})
    each->resize(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    grid.pitches_in_a_file_[axis] =
        std::exchange(grid.cells_of_a_file_, times(grid.cells_of_a_file_, grid.file_shape_[axis]));
  }
  int64_t elements = 1;
  int64_t cells = grid.cells_of_a_file_;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t length = std::max<int64_t>(shape[axis], 1);
    const int64_t files = (length - 1) / grid.cell_shape_[axis] / grid.file_shape_[axis] + 1;
    grid.pitches_[axis] = std::exchange(elements, times(elements, length));
    grid.pitches_of_files_[axis] = std::exchange(cells, times(cells, files));
    times(length, grid.cell_strides_[axis]);
  }
  grid.file_count_ = cells / grid.cells_of_a_file_;
  if (fits) return grid;
  return Error(ErrorReason::kLimitExceeded,
               "an array of %s in chunks of %s is too large to address", FormatShape(shape),
               FormatShape(grid.cell_shape_));
}

absl::StatusOr<Grid> Grid::MakeUneven(CellBounds bounds) {
  Shape shape;
  for (const std::vector<int64_t>& starts : bounds) shape.push_back(starts.back());
  const Shape ones(shape.size(), 1);
  TS_ASSIGN_OR_RETURN(Grid grid, Make(shape, ones, ones, ones));
  grid.cell_strides_ = grid.pitches_;
  grid.file_count_ = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    grid.pitches_of_files_[axis] = grid.file_count_;
    grid.file_count_ *= std::ssize(bounds[axis]) - 1;
  }
  grid.bounds_ = std::make_shared<const CellBounds>(std::move(bounds));
  return grid;
}

Coordinates Grid::CoordinatesOf(int64_t element) const {
  Coordinates coordinates(rank());
  for (size_t axis = 0; axis + 1 < rank(); ++axis) {
    coordinates[axis] = element / pitches_[axis];
    element %= pitches_[axis];
  }
  if (rank() > 0) coordinates.back() = element;
  return coordinates;
}

int64_t Grid::CellPart(size_t axis, int64_t coordinate) const {
  const int64_t position =
      bounds_ == nullptr
          ? coordinate / cell_shape_[axis]
          : std::ranges::upper_bound((*bounds_)[axis], coordinate) - (*bounds_)[axis].begin() - 1;
  if (cells_of_a_file_ == 1) return position * pitches_of_files_[axis];
  return position / file_shape_[axis] * pitches_of_files_[axis] +
         position % file_shape_[axis] * pitches_in_a_file_[axis];
}

Coordinates Grid::PositionOf(int64_t cell) const {
  Coordinates position(rank());
  int64_t within = cell % cells_of_a_file_;
  int64_t file = cell - within;
  for (size_t axis = 0; axis < rank(); ++axis) {
    position[axis] =
        file / pitches_of_files_[axis] * file_shape_[axis] + within / pitches_in_a_file_[axis];
    file %= pitches_of_files_[axis];
    within %= pitches_in_a_file_[axis];
  }
  return position;
}

Coordinates Grid::CornerOf(int64_t cell) const {
  Coordinates corner = PositionOf(cell);
  for (size_t axis = 0; axis < rank(); ++axis)
    corner[axis] =
        bounds_ == nullptr ? corner[axis] * cell_shape_[axis] : (*bounds_)[axis][corner[axis]];
  return corner;
}

}  // namespace tensorslice
