#include <algorithm>

#include "describe.h"
#include "driver.h"
#include "netcdf.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

class Walk {
 public:
  std::deque<Object> From(hid_t file) && {
    const Id root(H5Oopen(file, "/", H5P_DEFAULT));
    Visit(root, AddressOf(root), objects_.emplace_back());
    return std::move(objects_);
  }

 private:
  void Visit(hid_t id, hobj_ref_t address, Object& object) {
    object.address = address;
    if (H5Iget_type(id) == H5I_DATASET) return ReadDataset(id, object);
    object.is_group = true;
    if (H5Iget_type(id) != H5I_GROUP || std::ranges::count(ancestors_, object.address) > 0) {
      objects_.pop_back();  // The object is a named type, or links have led in a circle.
      return;
    }
    if (ancestors_.size() == kMaxDepth)
      throw Failure::NotServed(absl::StrFormat("a group within %d others", kMaxDepth));
    object.attributes = ReadAttributes(id);
    const std::vector<Link> links = LinksOf(id);
    AnticipateTargets(links);
    ancestors_.push_back(object.address);
    for (const Link& link : links) Follow(id, link, object.key);
    ancestors_.pop_back();
  }

  void Follow(hid_t group, const Link& link, const std::string& group_key) {
    BeginStep();
    if (++names_ > kMaxNames)
      throw Failure(ErrorReason::kLimitExceeded,
                    absl::StrFormat("it has over %d names", kMaxNames));
    Object& object = objects_.emplace_back();
    object.key = group_key.empty() ? link.name : group_key + '/' + link.name;
    try {
      if (link.kind == H5L_TYPE_HARD)
        return Visit(OpenAt(group, link.address), link.address, object);
      if (link.kind != H5L_TYPE_SOFT && link.kind != H5L_TYPE_EXTERNAL)
        throw Failure::NotServed("a link of a user's own kind");
      const hid_t id = H5Oopen(group, link.name.c_str(), H5P_DEFAULT);
      if (id < 0) {  // The way may lead through another file.
        const auto [file, path] = TargetOf(group, link);
        object.link = {
            file, KeyOf(file.empty() && !path.starts_with('/') ? group_key + '/' + path : path)};
        return;
      }
      const Id target(id);
      Visit(target, AddressOf(target), object);
    } catch (const Failure& failure) {
      if (failure.reason() == ErrorReason::kLimitExceeded) throw;
      object.failure = failure;
    }
  }

  std::deque<Object> objects_;
  std::vector<hobj_ref_t> ancestors_;
  size_t names_ = 0;
};

}  // namespace

void AnticipateTargets(std::span<const Link> links) {
  std::vector<int64_t> addresses;
  for (const Link& link : links) addresses.push_back(static_cast<int64_t>(link.address));
  Anticipate(std::move(addresses));
}

std::deque<Object> DescribeAll(hid_t file) {
  std::deque<Object> objects = Walk().From(file);
  BeginStep();
  ApplyConventions(objects);
  return objects;
}

}  // namespace tensorslice::hdf5
