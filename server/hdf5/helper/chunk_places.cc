// The library's calls that tell a chunk's place take time in proportion to the number of chunks,
// and some releases get the place wrong. Reading the chunk has neither fault, so the driver notes
// which bytes such a read asks for.
#include "chunk_places.h"

#include <algorithm>

#include "driver.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

using format::ChunkPlace;

// Only the text of an error tells a missing chunk from a damaged index. An unknown text is thus an
// error, never fill.
bool SaysNeverWritten(const std::string& cause) {
  return cause == "chunk address isn't defined" || cause == "storage is not initialized";
}

ChunkPlace LocateChunk(hid_t dataset, const hsize_t* corner) {
  uint32_t skipped = 0;
  bool exists = false;
  const ByteRange range = RecordRawRead([&] {
    char untouched = 0;
#if H5_VERSION_GE(2, 0, 0)
    size_t room = SIZE_MAX;
    const herr_t outcome =
        H5Dread_chunk2(dataset, H5P_DEFAULT, corner, &skipped, &untouched, &room);
#else
    const herr_t outcome = H5Dread_chunk(dataset, H5P_DEFAULT, corner, &skipped, &untouched);
#endif
    if (outcome < 0 && !SaysNeverWritten(LastCause())) throw Failure::OfLibrary();
    exists = outcome >= 0;
  });
  if (exists && range.size() <= 0)
    throw Failure(ErrorReason::kDamagedFile, "its index has a chunk without bytes");
  return {range, skipped};
}

}  // namespace

std::vector<ChunkPlace> LocateChunks(hid_t file, hobj_ref_t dataset_address,
                                     std::span<const int64_t> corners) {
  const Id dataset = OpenAt(file, dataset_address);
  const std::vector<hsize_t> shape = ShapeOf(Id(H5Dget_space(dataset)));
  const Id properties(H5Dget_create_plist(dataset));
  std::vector<hsize_t> chunk(shape.size());
  Checked(H5Pget_chunk(properties, static_cast<int>(chunk.size()), chunk.data()));
  unsigned options = 0;
  Checked(H5Pget_chunk_opts(properties, &options));

  std::vector<ChunkPlace> places(corners.size() / std::max<size_t>(shape.size(), 1));
  for (ChunkPlace& place : places) {
    const std::vector<hsize_t> corner(corners.begin(), corners.begin() + std::ssize(shape));
    corners = corners.subspan(shape.size());
    bool is_within = true;
    bool overhangs = false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      is_within &= corner[axis] < shape[axis];
      overhangs |= corner[axis] + chunk[axis] > shape[axis];
    }
    BeginStep();
    if (is_within) place = LocateChunk(dataset, corner.data());
    if (overhangs && (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0)
      place.skipped_codecs = UINT32_MAX;
  }
  return places;
}

std::vector<ChunkPlace> LocateAllIfFew(hid_t file, const Object& dataset) try {
  constexpr hsize_t kFewChunks = 64;
  const std::vector<hsize_t>& shape = dataset.shape;
  const std::vector<hsize_t>& chunk = dataset.storage.chunk_shape;
  if (shape.empty() || chunk.size() != shape.size()) return {};
  std::vector<hsize_t> counts;
  hsize_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 || chunk[axis] == 0) return {};
    count *= counts.emplace_back(std::min((shape[axis] - 1) / chunk[axis], kFewChunks) + 1);
    if (count > kFewChunks) return {};
  }
  std::vector<int64_t> corners;
  for (hsize_t number = 0; number < count; ++number) {
    hsize_t stride = count;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      stride /= counts[axis];
      corners.push_back(static_cast<int64_t>(number / stride % counts[axis] * chunk[axis]));
    }
  }
  return LocateChunks(file, dataset.address, corners);
} catch (const Failure&) {
  return {};
}

}  // namespace tensorslice::hdf5
