#include "netcdf.h"

#include <algorithm>

#include "dimensions.h"
#include "format/netcdf.h"

namespace tensorslice::hdf5 {
namespace {

bool ShowsNetcdf(const Object& object) {
  return object.attributes.Has("_NCProperties") || object.attributes.Has("_Netcdf4Dimid") ||
         IsBareDimension(object);
}

// Variables that share an unlimited dimension each hold only the records that were written.
void ExtendRecords(Object& variable) {
  if (!variable.storage.contains("chunks")) return;
  for (size_t axis = 0; axis < variable.dimensions.size(); ++axis) {
    const Dimension& dimension = *variable.dimensions[axis];
    if (!dimension.is_unlimited || variable.shape[axis] == dimension.length) continue;
    variable.shape[axis] = dimension.length;
    if (variable.has_own_fill) continue;
    const bool is_big_endian = variable.storage["big_endian"];
    variable.storage["fill"] = ToHexadecimal(
        format::DefaultNetcdfFill({*ParseDataType(variable.storage["type"].get<std::string>()),
                                   is_big_endian ? std::endian::big : std::endian::little}));
  }
}

}  // namespace

void ApplyConventions(std::deque<Object>& objects) {
  const bool is_netcdf = std::ranges::any_of(objects, ShowsNetcdf);
  AssignDimensions(objects);
  std::erase_if(objects, IsBareDimension);
  for (Object& object : objects) {
    if (!object.is_group && !object.failure) {
      for (const auto& dimension : object.dimensions)
        object.storage["dimensions"].push_back(dimension->name);
      if (is_netcdf) ExtendRecords(object);
    }
    if (IsScale(object)) object.attributes.Erase({"CLASS", "NAME"});
    object.attributes.Erase(
        {"_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid", "_nc3_strict"});
    if (!is_netcdf) continue;
    object.attributes.Erase({"CLASS", "NAME", "_ARRAY_DIMENSIONS"});
    object.attributes.ReadAsNetcdf();
    // A variable has this prefix if a dimension that it is no coordinate of has its name.
    constexpr std::string_view kPrefix = "_nc4_non_coord_";
    if (object.name().starts_with(kPrefix))
      object.key.erase(object.key.size() - object.name().size(), kPrefix.size());
  }
}

}  // namespace tensorslice::hdf5
