#include "chunk_grid.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice::server {

absl::StatusOr<ChunkGrid> ChunkGrid::Make(const Shape& shape,
                                          std::shared_ptr<const format::Chunking> chunking) {
  constexpr int64_t kLargest = INT64_MAX / 128;  // Sums of a few for each axis must fit too.
  bool fits = true;
  const auto times = [&fits](int64_t a, int64_t b) {
    const int64_t product = CheckedMultiply(a, b).value_or(INT64_MAX);
    fits &= product <= kLargest;
    return fits ? product : 1;
  };
  ChunkGrid grid;
  for (Shape* each : {&grid.address_strides_, &grid.file_shape_, &grid.strides_of_files_,
                      &grid.strides_in_a_file_})
    each->assign(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (const format::Sharding& sharding : chunking->shardings)
      grid.file_shape_[axis] = times(grid.file_shape_[axis], sharding.counts[axis]);
    grid.strides_in_a_file_[axis] = std::exchange(
        grid.chunks_in_a_file_, times(grid.chunks_in_a_file_, grid.file_shape_[axis]));
  }
  int64_t address_stride = 1;
  int64_t number_stride = grid.chunks_in_a_file_;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t length = std::max<int64_t>(shape[axis], 1);
    const int64_t files = (length - 1) / chunking->shape[axis] / grid.file_shape_[axis] + 1;
    grid.address_strides_[axis] =
        std::exchange(address_stride, times(address_stride, length == 1 ? 1 : times(2, length)));
    grid.strides_of_files_[axis] = std::exchange(number_stride, times(number_stride, files));
    times(length, chunking->byte_strides[axis]);
  }
  if (!fits) {
    return Error(ErrorReason::kLimitExceeded,
                 "an array of %s in chunks of %s is too large to address", FormatShape(shape),
                 FormatShape(chunking->shape));
  }
  grid.chunk_count_ = number_stride;
  grid.chunking_ = std::move(chunking);
  return grid;
}

Coordinates ChunkGrid::CoordinatesOf(int64_t address) const {
  Coordinates coordinates(rank());
  for (size_t axis = 0; axis < rank(); ++axis) {
    coordinates[axis] = address / address_strides_[axis];
    address %= address_strides_[axis];
  }
  return coordinates;
}

Coordinates ChunkGrid::Difference(const Coordinates& from, int64_t to_address) const {
  Coordinates difference = CoordinatesOf(to_address);
  for (size_t axis = 0; axis < rank(); ++axis) difference[axis] -= from[axis];
  return difference;
}

int64_t ChunkGrid::NumberPart(size_t axis, int64_t coordinate) const {
  const int64_t position = coordinate / chunking_->shape[axis];
  return position / file_shape_[axis] * strides_of_files_[axis] +
         position % file_shape_[axis] * strides_in_a_file_[axis];
}

Coordinates ChunkGrid::PositionOf(int64_t chunk) const {
  Coordinates position(rank());
  int64_t within = chunk % chunks_in_a_file_;
  int64_t file = chunk - within;
  for (size_t axis = 0; axis < rank(); ++axis) {
    position[axis] =
        file / strides_of_files_[axis] * file_shape_[axis] + within / strides_in_a_file_[axis];
    file %= strides_of_files_[axis];
    within %= strides_in_a_file_[axis];
  }
  return position;
}

std::string ChunkGrid::PathOf(int64_t chunk) const {
  std::string path = chunking_->key_prefix;
  const Coordinates position = PositionOf(chunk);
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (!path.empty()) path += chunking_->key_separator;
    absl::StrAppend(&path, position[axis] / file_shape_[axis]);
  }
  return path.empty() ? "0" : path;
}

int64_t ChunkGrid::EntryOf(int64_t chunk, size_t level) const {
  const std::span<const format::Sharding> shardings =
      std::span(chunking_->shardings).subspan(level);
  Coordinates position = PositionOf(chunk);
  int64_t entry = 0;
  for (size_t axis = 0; axis < rank(); ++axis) {
    for (const format::Sharding& inner : shardings.subspan(1)) position[axis] /= inner.counts[axis];
    entry +=
        position[axis] % shardings.front().counts[axis] * shardings.front().index_strides[axis];
  }
  return entry;
}

}  // namespace tensorslice::server
