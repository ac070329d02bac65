#include "mappings.h"

#include <array>
#include <string>

namespace tensorslice::hdf5 {
namespace {

// H5S_UNLIMITED has all bits set, and so becomes BlockRange::kUnlimited.
format::Selection SelectionOf(hid_t space) {
  if (H5Sget_select_type(space) == H5S_SEL_ALL) return {};
  if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS ||
      Checked(H5Sis_regular_hyperslab(space)) == 0)
    throw Failure::NotServed("a virtual dataset with a selection that is not evenly spaced");
  std::array<std::array<hsize_t, H5S_MAX_RANK>, 4> parts{};
  Checked(H5Sget_regular_hyperslab(space, parts[0].data(), parts[1].data(), parts[2].data(),
                                   parts[3].data()));
  format::Selection selection(Checked(H5Sget_simple_extent_ndims(space)));
  for (size_t axis = 0; axis < selection.size(); ++axis) {
    const auto at = [&](size_t part) { return static_cast<int64_t>(parts[part].at(axis)); };
    selection[axis] = {at(0), at(1), at(2), at(3)};
  }
  return selection;
}

template <typename Getter>
std::string NameOfSource(hid_t properties, size_t mapping, Getter get) {
  std::string name(Checked(get(properties, mapping, nullptr, 0)), '\0');
  Checked(get(properties, mapping, name.data(), name.size() + 1));
  return name;
}

}  // namespace

std::vector<format::VirtualLayout::Mapping> ReadMappings(hid_t properties) {
  size_t count = 0;
  Checked(H5Pget_virtual_count(properties, &count));
  std::vector<format::VirtualLayout::Mapping> mappings;
  for (size_t i = 0; i < count; ++i) {
    const Id to(H5Pget_virtual_vspace(properties, i));
    if (H5Sget_select_type(to) == H5S_SEL_NONE) continue;
    const std::string file = NameOfSource(properties, i, H5Pget_virtual_filename);
    mappings.push_back(
        {{file == "." ? "" : file, KeyOf(NameOfSource(properties, i, H5Pget_virtual_dsetname))},
         SelectionOf(Id(H5Pget_virtual_srcspace(properties, i))),
         SelectionOf(to)});
  }
  return mappings;
}

}  // namespace tensorslice::hdf5
