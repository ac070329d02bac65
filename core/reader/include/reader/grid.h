#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice {

// One number for each axis of an array.
using Coordinates = PerAxis<int64_t>;

// For each axis of an array, where each cell starts, in order, and then the axis's length.
using CellBounds = std::vector<std::vector<int64_t>>;

// Cuts an array into cells of one shape, of which those at the far edges may be short, or else at
// given bounds. Elements are numbered in row-major order, and so are cells, except that the cells
// of one file follow each other.
class Grid {
 public:
  // `cell_strides` hold within a cell, in bytes, from `cell_offset` on. A file holds a box of
  // `cells_in_a_file`. Fails if numbers would overflow.
  static absl::StatusOr<Grid> Make(const Shape& shape, Shape cell_shape,
                                   PerAxis<int64_t> cell_strides, Shape cells_in_a_file,
                                   int64_t cell_offset = 0);

  // Within such a cell, the strides are the pitches.
  static absl::StatusOr<Grid> MakeUneven(CellBounds bounds);

  size_t rank() const { return shape_.size(); }
  const Shape& shape() const { return shape_; }
  const Shape& cell_shape() const { return cell_shape_; }  // Only if the cells are even.
  const PerAxis<int64_t>& cell_strides() const { return cell_strides_; }
  int64_t cell_offset() const { return cell_offset_; }

  // A step along each axis adds this much to an element's number.
  const PerAxis<int64_t>& pitches() const { return pitches_; }

  Coordinates CoordinatesOf(int64_t element) const;

  // Returns the coordinates along `axis` of the cell that has `coordinate`.
  ElementRange CellAround(size_t axis, int64_t coordinate) const {
    if (bounds_ != nullptr) {
      const auto end = std::ranges::upper_bound((*bounds_)[axis], coordinate);
      return {end[-1], end[0]};
    }
    const int64_t begin = coordinate - coordinate % cell_shape_[axis];
    return {begin, std::min(begin + cell_shape_[axis], shape_[axis])};
  }

  // Returns what an element's coordinate along `axis` adds to the number of its cell.
  int64_t CellPart(size_t axis, int64_t coordinate) const;

  // Returns how many cells come before this one along each axis.
  Coordinates PositionOf(int64_t cell) const;

  Coordinates CornerOf(int64_t cell) const;

  // The last files may have numbers for cells that lie beyond the array.
  int64_t file_count() const { return file_count_; }
  int64_t cells_of_a_file() const { return cells_of_a_file_; }

  // Returns a number that only the cells of one file share.
  int64_t FileOf(int64_t cell) const { return cell / cells_of_a_file_; }

 private:
  Shape shape_;
  Shape cell_shape_;
  PerAxis<int64_t> cell_strides_;
  int64_t cell_offset_ = 0;
  PerAxis<int64_t> pitches_;
  Shape file_shape_;  // In cells.
  int64_t cells_of_a_file_ = 1;
  int64_t file_count_ = 1;
  PerAxis<int64_t> pitches_of_files_;  // This and the next make a cell's number.
  PerAxis<int64_t> pitches_in_a_file_;
  std::shared_ptr<const CellBounds> bounds_;  // Null if the cells are even.
};

}  // namespace tensorslice
