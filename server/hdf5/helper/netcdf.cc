#include "netcdf.h"

#include <algorithm>
#include <map>

#include "format/netcdf.h"

namespace tensorslice::hdf5 {
namespace {

constexpr size_t kMaxNameBytes = 1024;

struct Dimension {
  std::string name;
  bool is_unlimited = false;
  hsize_t length = 0;  // This is the longest that any variable has.
};
using Dimensions = std::map<hobj_ref_t, Dimension>;

bool IsScale(const Object& object) {
  return object.attributes.TextsOf("CLASS") == std::vector<std::string>{"DIMENSION_SCALE"};
}

bool IsBareDimension(const Object& object) {
  const std::vector<std::string> names = object.attributes.TextsOf("NAME");
  return IsScale(object) && names.size() == 1 &&
         names[0].starts_with("This is a netCDF dimension but not a netCDF variable");
}

bool ShowsNetcdf(const Object& object) {
  return object.attributes.Has("_NCProperties") || object.attributes.Has("_Netcdf4Dimid") ||
         IsBareDimension(object);
}

size_t StartOfName(const Object& object) { return object.key.rfind('/') + 1; }

// A scale cannot have scales. It is its own first, and netCDF gives the others by their numbers.
Dimensions FindDimensions(std::deque<Object>& objects, bool is_netcdf) {
  Dimensions dimensions;
  std::map<int64_t, hobj_ref_t> by_number;
  for (const Object& object : objects) {
    if (!IsScale(object)) continue;
    dimensions.try_emplace(object.address, object.key.substr(StartOfName(object), kMaxNameBytes),
                           object.can_grow);
    for (const int64_t number : object.attributes.IntegersOf("_Netcdf4Dimid"))
      by_number[number] = object.address;
  }
  for (Object& object : objects) {
    if (!IsScale(object) || !object.scales.empty() || object.shape.empty()) continue;
    for (const int64_t number : object.attributes.IntegersOf("_Netcdf4Coordinates"))
      object.scales.push_back(by_number[number]);
    object.scales.resize(object.shape.size());
    if (is_netcdf || object.shape.size() == 1) object.scales[0] = object.address;
  }
  for (const Object& object : objects) {
    for (size_t axis = 0; axis < object.scales.size() && !IsBareDimension(object); ++axis) {
      hsize_t& length = dimensions[object.scales[axis]].length;
      length = std::max(length, object.shape[axis]);
    }
  }
  return dimensions;
}

void NameDimensions(const Dimensions& dimensions, Object& dataset) {
  std::vector<std::string> names = dataset.attributes.TextsOf("DIMENSION_LABELS");
  if (names.empty() && dataset.scales.empty()) return;
  names.resize(dataset.shape.size());
  for (size_t axis = 0; axis < names.size(); ++axis) {
    if (names[axis].size() > kMaxNameBytes) names[axis].clear();
    if (names[axis].empty() && !dataset.scales.empty())
      names[axis] = dimensions.at(dataset.scales[axis]).name;
  }
  dataset.storage["dimensions"] = names;
}

// Variables that share an unlimited dimension each hold only the records that were written.
void ExtendRecords(const Dimensions& dimensions, Object& variable) {
  if (!variable.storage.contains("chunks")) return;
  for (size_t axis = 0; axis < variable.scales.size(); ++axis) {
    const Dimension& dimension = dimensions.at(variable.scales[axis]);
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
  const Dimensions dimensions = FindDimensions(objects, is_netcdf);
  std::erase_if(objects, IsBareDimension);
  for (Object& object : objects) {
    if (!object.is_group && !object.failure) {
      NameDimensions(dimensions, object);
      if (is_netcdf) ExtendRecords(dimensions, object);
    }
    if (IsScale(object)) object.attributes.Erase({"CLASS", "NAME"});
    object.attributes.Erase({"DIMENSION_LABELS", "_NCProperties", "_Netcdf4Coordinates",
                             "_Netcdf4Dimid", "_nc3_strict"});
    if (!is_netcdf) continue;
    object.attributes.UnwrapSingleValues();
    // A variable has this prefix if a dimension that it is no coordinate of has its name.
    constexpr std::string_view kPrefix = "_nc4_non_coord_";
    if (object.key.compare(StartOfName(object), kPrefix.size(), kPrefix) == 0)
      object.key.erase(StartOfName(object), kPrefix.size());
  }
}

}  // namespace tensorslice::hdf5
