#include "catalogue.h"

#include <algorithm>
#include <deque>
#include <tuple>

#include "attributes.h"
#include "dataset.h"
#include "netcdf.h"
#include "sandbox.h"

namespace tensorslice::hdf5 {
namespace {

constexpr size_t kMaxNames = size_t{1} << 19U;
constexpr size_t kMaxDepth = 128;

struct Link {
  std::string name;
  H5L_type_t kind;
  int64_t creation;  // This is 0 unless the group keeps the order in which its links were made.
};

// Returns the links in the order in which netCDF takes them, and numbers their dimensions.
std::vector<Link> LinksOf(hid_t group) {
  std::vector<Link> links;
  const auto add = [](hid_t, const char* name, const H5L_info_t* link, void* out) -> herr_t {
    auto& found = *static_cast<std::vector<Link>*>(out);
    found.push_back({name, link->type, link->corder_valid ? link->corder : 0});
    return found.size() > kMaxNames ? 1 : 0;
  };
  Checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &links));
  std::ranges::sort(links, {}, [](const Link& link) { return std::tie(link.creation, link.name); });
  return links;
}

class Walk {
 public:
  std::deque<Object> From(hid_t file) && {
    Visit(Id(H5Oopen(file, "/", H5P_DEFAULT)), objects_.emplace_back());
    return std::move(objects_);
  }

 private:
  void Visit(hid_t id, Object& object) {
    object.address = AddressOf(id);
    if (H5Iget_type(id) == H5I_DATASET) return ReadDataset(id, object);
    object.is_group = true;
    if (H5Iget_type(id) != H5I_GROUP || std::ranges::count(above_, object.address) > 0) {
      objects_.pop_back();  // It is a named type, or links have led in a circle.
      return;
    }
    if (above_.size() == kMaxDepth)
      throw Failure::NotServed(absl::StrFormat("a group within %d others", kMaxDepth));
    object.attributes = ReadAttributes(id);
    const std::vector<Link> links = LinksOf(id);
    above_.push_back(object.address);
    for (const Link& link : links) Follow(id, link, object.key);
    above_.pop_back();
  }

  void Follow(hid_t group, const Link& link, const std::string& group_key) {
    BeginStep();
    if (++names_ > kMaxNames)
      throw Failure(ErrorReason::kLimitExceeded,
                    absl::StrFormat("it has over %d names", kMaxNames));
    Object& object = objects_.emplace_back();
    object.key = group_key.empty() ? link.name : group_key + '/' + link.name;
    try {
      if (link.kind != H5L_TYPE_HARD && link.kind != H5L_TYPE_SOFT)
        throw Failure::NotServed("a link to another file");
      const hid_t id = H5Oopen(group, link.name.c_str(), H5P_DEFAULT);
      if (id < 0 && link.kind == H5L_TYPE_SOFT)
        throw Failure::NotServed("a link that leads nowhere, or to another file");
      Visit(Id(id), object);
    } catch (const Failure& failure) {
      if (failure.reason() == ErrorReason::kLimitExceeded) throw;
      object.failure = failure;
    }
  }

  std::deque<Object> objects_;
  std::vector<hobj_ref_t> above_;
  size_t names_ = 0;
};

nlohmann::json RecordOf(const Object& object) {
  if (object.failure) {
    return {{"key", object.key},
            {"reason", NameOf(object.failure->reason())},
            {"text", object.failure->what()}};
  }
  const format::Labels labels = object.attributes.ToLabels();
  nlohmann::json record = {{"key", object.key},
                           {"attributes", labels.attributes.value_or("")},
                           {"attribute_types", labels.attribute_types}};
  if (!labels.attributes) record["attributes"] = nullptr;
  record[object.is_group ? "group" : "shape"] = object.shape;
  if (!object.is_group) record.update(object.storage);
  return record;
}

}  // namespace

void Catalogue(hid_t file, absl::FunctionRef<void(std::string_view)> send) {
  std::deque<Object> objects = Walk().From(file);
  BeginStep();
  ApplyConventions(objects);
  for (const Object& object : objects) {
    BeginStep();
    send(RecordOf(object).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
}

}  // namespace tensorslice::hdf5
