#include "netcdf.h"

#include <algorithm>

#include "dimensions.h"
#include "format/netcdf.h"

namespace tensorslice::hdf5 {
namespace {

// Variables that share an unlimited dimension each hold only the records that were written.
void ExtendRecords(Object& variable) {
  Storage& storage = variable.storage;
  if (variable.failure || storage.kind != Storage::Kind::kChunked) return;
  for (size_t axis = 0; axis < variable.dimensions.size(); ++axis) {
    const Dimension& dimension = *variable.dimensions[axis];
    if (!dimension.is_unlimited || variable.shape[axis] >= dimension.length) continue;
    variable.shape[axis] = dimension.length;
    if (!storage.has_own_fill) storage.bytes = format::DefaultNetcdfFill(storage.type);
  }
}

}  // namespace

bool ShowsNetcdf(const Object& object) {
  return object.attributes.Has("_NCProperties") || object.attributes.Has("_Netcdf4Dimid") ||
         IsBareDimension(object);
}

void ApplyConventions(Object& object, bool is_netcdf) {
  if (IsScale(object)) object.attributes.Erase({"CLASS", "NAME"});
  object.attributes.Erase({"_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid", "_nc3_strict"});
  if (!is_netcdf) return;
  ExtendRecords(object);
  object.attributes.Erase({"CLASS", "NAME", "_ARRAY_DIMENSIONS"});
  object.attributes.ReadAsNetcdf();
  if (object.name().starts_with(kNonCoordinatePrefix))
    object.key.erase(object.key.size() - object.name().size(), kNonCoordinatePrefix.size());
}

void ApplyConventions(std::deque<Object>& objects) {
  const bool is_netcdf = std::ranges::any_of(objects, ShowsNetcdf);
  AssignDimensions(objects);
  std::erase_if(objects, IsBareDimension);
  for (Object& object : objects) ApplyConventions(object, is_netcdf);
}

}  // namespace tensorslice::hdf5
