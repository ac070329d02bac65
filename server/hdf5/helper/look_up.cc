#include <algorithm>
#include <set>

#include "absl/strings/str_split.h"
#include "describe.h"
#include "netcdf.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

// A soft link or a prefix may give an object a name that no hard link shows.
bool IsPlain(const Link& link) {
  return link.kind != H5L_TYPE_SOFT && !link.name.starts_with(kNonCoordinatePrefix);
}

class LookUp {
 public:
  explicit LookUp(hid_t file) : file_(file) {}

  std::optional<Object> Find(std::string_view key) && {
    Object object{std::string(key)};
    const Id root(H5Oopen(file_, "/", H5P_DEFAULT));
    object.address = AddressOf(root);
    if (!Descend(key, object.address)) return std::nullopt;
    const Id id = OpenAt(file_, object.address);
    object.is_group = H5Iget_type(id) == H5I_GROUP;
    if (object.is_group) {
      object.attributes = ReadAttributes(id);
    } else if (H5Iget_type(id) == H5I_DATASET) {
      ReadDataset(id, object);
      Measure(object);
    } else {
      return std::nullopt;
    }
    is_netcdf_ =
        ShowsNetcdf(object) || ShowsNetcdf({.attributes = ReadOneAttribute(root, "_NCProperties")});
    if (IsBareDimension(object) || !object.type_unknown_to_netcdf.empty() ||
        !FindDimensions(object) || !is_netcdf_ || MayLackRecords(object))
      return std::nullopt;
    ApplyConventions(object, /*is_netcdf=*/true);
    return object;
  }

 private:
  // Moves `address` from the root to the object that has `key`.
  bool Descend(std::string_view key, hobj_ref_t& address) {
    const std::vector<std::string> parts = absl::StrSplit(std::string(key), '/');
    for (const std::string& part : parts) {
      const Id group = OpenAt(file_, address);
      if (H5Iget_type(group) != H5I_GROUP) return false;
      measured_.insert(address);
      const std::vector<Link>& links = path_.emplace_back(LinksOf(group));
      const auto link = std::ranges::find(links, part, &Link::name);
      if (link == links.end() || link->kind != H5L_TYPE_HARD || measured_.contains(link->address) ||
          path_.size() == kMaxDepth || !std::ranges::all_of(links, IsPlain))
        return false;
      address = link->address;
    }
    return true;
  }

  // Fails unless each axis has a scale in the dataset's group or above.
  bool FindDimensions(Object& dataset) {
    if (IsScale(dataset) && !dataset.shape.empty())
      dataset.dimensions = {DimensionOfScale(dataset)};
    for (size_t axis = dataset.dimensions.size(); axis < dataset.shape.size(); ++axis) {
      const Link* link = HasScales(dataset) ? NearestLinkTo(dataset.scales[axis]) : nullptr;
      if (link == nullptr) return false;
      const Id id = OpenAt(file_, link->address);
      if (H5Iget_type(id) != H5I_DATASET) return false;
      Object scale{link->name, link->address};
      ReadExtent(Id(H5Dget_space(id)), scale);
      Measure(scale);
      scale.attributes = ReadOneAttribute(id, "CLASS");
      if (!IsScale(scale) || scale.shape.empty()) return false;
      is_netcdf_ = is_netcdf_ || ShowsNetcdf({.attributes = ReadOneAttribute(id, "_Netcdf4Dimid")});
      dataset.dimensions.push_back(DimensionOfScale(scale));
    }
    return true;
  }

  const Link* NearestLinkTo(hobj_ref_t address) const {
    for (size_t depth = path_.size(); address != 0 && depth > 0; --depth) {
      const std::vector<Link>& links = path_[depth - 1];
      const auto link = std::ranges::find(links, address, &Link::address);
      if (link != links.end()) return &*link;
    }
    return nullptr;
  }

  // Whether some dataset of the file has grown beyond an unlimited dimension of `variable`.
  bool MayLackRecords(const Object& variable) {
    for (size_t axis = 0; axis < variable.dimensions.size(); ++axis) {
      if (!variable.dimensions[axis]->is_unlimited) continue;
      MeasureTheRest();
      if (most_records_ > variable.shape[axis]) return true;
    }
    return false;
  }

  void MeasureTheRest() {
    while (!path_.empty()) {
      const std::vector<Link> links = std::move(path_.back());
      path_.pop_back();
      AnticipateTargets(links);
      for (const Link& link : links) {
        if (link.kind != H5L_TYPE_HARD || !measured_.insert(link.address).second) continue;
        BeginStep();
        const Id id = OpenAt(file_, link.address);
        if (H5Iget_type(id) == H5I_GROUP) path_.push_back(LinksOf(id));
        if (H5Iget_type(id) != H5I_DATASET) continue;
        Object dataset{.address = link.address};
        ReadExtent(Id(H5Dget_space(id)), dataset);
        Measure(dataset);
      }
    }
  }

  void Measure(const Object& dataset) {
    measured_.insert(dataset.address);
    for (size_t axis = 0; axis < dataset.shape.size(); ++axis) {
      if (dataset.is_unlimited[axis]) most_records_ = std::max(most_records_, dataset.shape[axis]);
    }
  }

  const hid_t file_;
  std::vector<std::vector<Link>> path_;  // The links of each group from the root down.
  std::set<hobj_ref_t> measured_;        // With the groups whose links have been listed.
  hsize_t most_records_ = 0;             // The longest unlimited axis of a measured dataset.
  bool is_netcdf_ = false;
};

}  // namespace

// A key has U+FFFD in place of bytes that are not UTF-8, so several names may give that key.
std::optional<Object> DescribeAlone(hid_t file, std::string_view key) try {
  if (key.empty() || key.find("\uFFFD") != std::string_view::npos) return std::nullopt;
  return LookUp(file).Find(key);
} catch (const Failure&) {
  return std::nullopt;
}

}  // namespace tensorslice::hdf5
