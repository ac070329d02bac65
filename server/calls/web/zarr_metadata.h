// A tensor as an array of Zarr, whose chunks are not compressed.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorslice/steps.h"
#include "web/web_call.h"

namespace tensorslice::server {

enum class ZarrVersion : uint8_t { k2 = 2, k3 = 3 };

class ZarrArray {
 public:
  // Fails if Zarr has no type for the elements. `tensor` must outlive the array.
  static absl::StatusOr<ZarrArray> Of(const TensorInfo& tensor);

  const Shape& chunk_shape() const { return chunk_shape_; }

  // Returns the view that gives the chunk at `position`, whole even at an edge.
  absl::StatusOr<Steps> StepsOfChunk(const Shape& position) const;

  // Returns the array's files, by their names. `attributes` come from ZarrAttributesOf.
  Json FilesOf(ZarrVersion version, Json attributes) const;

 private:
  ZarrArray(const TensorInfo& tensor, TensorSpec served);

  Json DimensionNames() const;
  Json TypeOfVersion3() const;
  std::optional<std::string> TakeFill(Json& attributes) const;

  const TensorInfo& tensor_;
  TensorSpec served_;
  Shape chunk_shape_;
};

// Returns the files of a group, by their names.
Json FilesOfZarrGroup(ZarrVersion version, Json attributes);

// Returns attributes as netCDF shows them. `types` is as in a TensorInfo.
absl::StatusOr<Json> ZarrAttributesOf(std::string_view attributes, std::string_view types,
                                      Ticket& ticket);

// Returns the position that a file's name stands for, or no value if it is named like no chunk.
std::optional<Shape> ParseChunkName(ZarrVersion version, const std::string& name);

}  // namespace tensorslice::server
