// The library's calls that tell a chunk's place take time in proportion to the number of chunks,
// and some releases get it wrong. Reading the chunk does neither, so the driver notes where that
// leads.
#include "chunk_places.h"

#include "driver.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

// Only its text tells this error from a damaged index. An unknown text is thus an error, never
// fill.
bool SaysNeverWritten(const std::string& cause) {
  return cause == "chunk address isn't defined" || cause == "storage is not initialized";
}

ChunkPlace LocateChunk(hid_t dataset, const hsize_t* corner) {
  uint32_t skipped = 0;
  bool exists = false;
  ChunkPlace place = RecordRawRead([&] {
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
  if (exists && place.bytes <= 0)
    throw Failure(ErrorReason::kDamagedFile, "its index has a chunk without bytes");
  place.skipped_codecs = skipped;
  return place;
}

}  // namespace

std::vector<ChunkPlace> LocateChunks(hid_t file, std::span<const int64_t> question) {
  const hobj_ref_t address = question[0];
  const Id dataset(H5Rdereference2(file, H5P_DEFAULT, H5R_OBJECT, &address));
  const std::vector<hsize_t> shape = ShapeOf(Id(H5Dget_space(dataset)));
  const Id properties(H5Dget_create_plist(dataset));
  std::vector<hsize_t> chunk(shape.size());
  Checked(H5Pget_chunk(properties, static_cast<int>(chunk.size()), chunk.data()));
  unsigned options = 0;
  Checked(H5Pget_chunk_opts(properties, &options));

  std::vector<ChunkPlace> places(question[1]);
  std::span<const int64_t> corners = question.subspan(2);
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

}  // namespace tensorslice::hdf5
