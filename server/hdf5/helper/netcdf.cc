#include "netcdf.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "format/netcdf.h"

namespace tensorslice::hdf5 {
namespace {

using SharedDimension = std::shared_ptr<Dimension>;

constexpr size_t kMaxNameBytes = 1024;

// A length of 0 makes a dimension unlimited.
SharedDimension MakeDimension(std::string_view name, hsize_t length, bool can_grow) {
  return std::make_shared<Dimension>(
      Dimension{std::string(name.substr(0, kMaxNameBytes)), can_grow || length == 0});
}

struct Group {
  const Group* parent = nullptr;
  std::vector<Group*> children;
  std::vector<Object*> datasets;
  std::vector<Object*> variables;  // The datasets that get dimensions, served or not.
  std::map<hobj_ref_t, SharedDimension> by_scale;
  std::map<std::pair<hsize_t, bool>, std::vector<SharedDimension>> by_length_and_growth;
};

// netCDF-C numbers the scales from the root down, and then the phony dimensions from the leaves up.
class Numbering {
 public:
  void Declare(Group& group) {
    for (Object* dataset : group.datasets) {
      if (IsScale(*dataset) && !dataset->shape.empty()) DeclareScale(group, *dataset);
      // netCDF-C passes over references, and the first dataset of each other type that it lacks.
      const std::string& type = dataset->type_unknown_to_netcdf;
      const bool is_passed_over =
          dataset->has_references || (!type.empty() && unknown_types_.insert(type).second);
      if (!is_passed_over && !IsBareDimension(*dataset)) group.variables.push_back(dataset);
    }
    for (Group* child : group.children) Declare(*child);
  }

  void Assign(Group& group) {
    for (Group* child : group.children) Assign(*child);
    for (Object* dataset : group.variables) {
      dataset->dimensions = DeclaredFor(group, *dataset);
      for (size_t axis = 0; axis < dataset->shape.size(); ++axis) {
        SharedDimension& dimension = dataset->dimensions[axis];
        const SharedDimension scale = dimension == nullptr && !dataset->scales.empty()
                                          ? OfScale(group, dataset->scales[axis])
                                          : dimension;
        dataset->axis_names.push_back(scale != nullptr ? scale->name : "");
        if (dimension == nullptr) dimension = MatchOrInvent(group, *dataset, axis);
        if (dataset->is_unlimited[axis])
          dimension->length = std::max(dimension->length, dataset->shape[axis]);
      }
    }
  }

 private:
  static SharedDimension Add(Group& group, hsize_t length, SharedDimension dimension) {
    group.by_length_and_growth[{length, dimension->is_unlimited}].push_back(dimension);
    return dimension;
  }

  void DeclareScale(Group& group, Object& scale) {
    const hsize_t length = scale.is_unlimited[0] && IsBareDimension(scale) ? 0 : scale.shape[0];
    const SharedDimension dimension = Add(group, length, DimensionOfScale(scale));
    scale.dimensions = {dimension};
    group.by_scale.emplace(scale.address, dimension);
    by_scale_.emplace(scale.address, dimension);
    const std::vector<int64_t> given = scale.attributes.IntegersOf("_Netcdf4Dimid");
    const bool is_given = given.size() == 1 && given[0] >= 0 && given[0] <= INT32_MAX;
    const int64_t number = is_given ? given[0] : next_number_;
    by_number_[number] = dimension;
    next_number_ = std::max(next_number_, number + 1);
  }

  // Returns null for each axis that the file gives no dimension. A scale is the dimension of its
  // own first axis, and names the dimensions of its other axes by their numbers.
  std::vector<SharedDimension> DeclaredFor(const Group& group, const Object& dataset) const {
    std::vector<SharedDimension> dimensions = dataset.dimensions;
    dimensions.resize(dataset.shape.size());
    const std::vector<int64_t> numbers = dataset.attributes.IntegersOf("_Netcdf4Coordinates");
    for (size_t axis = 0; axis < dimensions.size(); ++axis) {
      SharedDimension& dimension = dimensions[axis];
      if (dimension == nullptr && HasScales(dataset))
        dimension = OfScale(group, dataset.scales[axis]);
      if (dimension == nullptr && numbers.size() == dimensions.size() &&
          by_number_.contains(numbers[axis]))
        dimension = by_number_.at(numbers[axis]);
    }
    return dimensions;
  }

  // Of a scale that has several links, the nearest counts.
  SharedDimension OfScale(const Group& group, hobj_ref_t scale) const {
    for (const Group* above = &group; above != nullptr; above = above->parent) {
      if (above->by_scale.contains(scale)) return above->by_scale.at(scale);
    }
    return by_scale_.contains(scale) ? by_scale_.at(scale) : nullptr;
  }

  // No dimension is matched to two axes of one dataset.
  SharedDimension MatchOrInvent(Group& group, const Object& dataset, size_t axis) {
    const hsize_t length = dataset.shape[axis];
    const bool can_grow = dataset.is_unlimited[axis];
    for (const SharedDimension& dimension : group.by_length_and_growth[{length, can_grow}]) {
      if (std::ranges::count(dataset.dimensions, dimension) == 0) return dimension;
    }
    return Add(group, length,
               MakeDimension(absl::StrCat("phony_dim_", next_number_++), length, can_grow));
  }

  int64_t next_number_ = 0;
  std::set<std::string_view> unknown_types_;
  std::map<int64_t, SharedDimension> by_number_;
  std::map<hobj_ref_t, SharedDimension> by_scale_;
};

// Gives each variable a dimension for each axis: that of its scale, or else one of its group with
// the same length, or else a new "phony_dim_N". `objects` has each group before its members, and
// those in the order of their links.
void AssignDimensions(std::deque<Object>& objects) {
  std::map<std::string_view, Group> groups;
  Group& root = groups[""];
  for (Object& object : objects) {
    if (object.key.empty()) continue;
    const size_t slash = object.key.rfind('/');
    Group& parent =
        slash == std::string::npos ? root : groups[std::string_view(object.key).substr(0, slash)];
    if (!object.is_group) {
      parent.datasets.push_back(&object);
    } else if (const auto [added, is_new] = groups.try_emplace(object.key); is_new) {
      added->second.parent = &parent;
      parent.children.push_back(&added->second);
    }
  }
  Numbering numbering;
  numbering.Declare(root);
  numbering.Assign(root);
}

// Variables that share an unlimited dimension each hold only the records that were written.
void ExtendRecords(Object& variable) {
  Storage& storage = variable.storage;
  if (variable.failure || storage.chunk_shape.empty()) return;
  for (size_t axis = 0; axis < variable.dimensions.size(); ++axis) {
    const Dimension& dimension = *variable.dimensions[axis];
    if (!dimension.is_unlimited || variable.shape[axis] >= dimension.length) continue;
    variable.shape[axis] = dimension.length;
    if (!storage.has_own_fill && storage.type.is_plain())
      storage.bytes = format::DefaultNetcdfFill(storage.type.plain.served);
  }
}

void PreferLabels(Object& dataset) {
  const std::vector<std::string> labels = dataset.attributes.TextsOf("DIMENSION_LABELS");
  for (size_t axis = 0; axis < std::min(labels.size(), dataset.axis_names.size()); ++axis) {
    if (!labels[axis].empty()) dataset.axis_names[axis] = labels[axis].substr(0, kMaxNameBytes);
  }
}

}  // namespace

bool IsScale(const Object& object) {
  return object.attributes.TextsOf("CLASS") == std::vector<std::string>{"DIMENSION_SCALE"};
}

bool IsBareDimension(const Object& object) {
  const std::vector<std::string> names = object.attributes.TextsOf("NAME");
  return IsScale(object) && names.size() == 1 &&
         names[0].starts_with("This is a netCDF dimension but not a netCDF variable");
}

bool HasScales(const Object& dataset) { return !dataset.scales.empty() && dataset.scales[0] != 0; }

std::shared_ptr<Dimension> DimensionOfScale(const Object& scale) {
  return MakeDimension(scale.name(), scale.shape[0], scale.is_unlimited[0]);
}

bool ShowsNetcdf(const Object& object) {
  return object.attributes.Has("_NCProperties") || object.attributes.Has("_Netcdf4Dimid") ||
         IsBareDimension(object);
}

void ApplyConventions(Object& object, bool is_netcdf) {
  if (IsScale(object)) object.attributes.Erase({"CLASS", "NAME"});
  object.attributes.Erase({"_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid", "_nc3_strict"});
  if (!is_netcdf) return PreferLabels(object);
  object.axis_names.clear();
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
