#include "mappings.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>

namespace tensorslice::hdf5 {
namespace {

constexpr const char* kUneven = "a virtual dataset with a selection of scattered points";

// An uneven selection is served if it is all combinations of a list of positions for each axis.
format::Selection ListsOf(hid_t space) {
  constexpr hsize_t kMaxPositions = 1 << 20;
  const size_t rank = Checked(H5Sget_simple_extent_ndims(space));
  const hsize_t blocks = Checked(H5Sget_select_hyper_nblocks(space));
  std::vector<hsize_t> corners(std::min(blocks, kMaxPositions) * 2 * rank);
  Checked(H5Sget_select_hyper_blocklist(space, 0, std::min(blocks, kMaxPositions), corners.data()));
  format::Selection selection(rank);
  double combinations = 1;
  for (size_t axis = 0; axis < rank; ++axis) {
    std::set<std::pair<hsize_t, hsize_t>> stretches;
    for (size_t at = axis; at < corners.size(); at += 2 * rank)
      stretches.emplace(corners[at], corners[at + rank]);
    std::set<int64_t> positions;
    for (const auto& [first, last] : stretches) {
      for (hsize_t at = first; at <= last && positions.size() < kMaxPositions; ++at)
        positions.insert(static_cast<int64_t>(at));
    }
    combinations *= static_cast<double>(positions.size());
    if (!positions.empty() && *positions.rbegin() - *positions.begin() < std::ssize(positions)) {
      selection[axis] = {.start = *positions.begin(), .block = std::ssize(positions)};
    } else {
      selection[axis].positions.assign(positions.begin(), positions.end());
    }
  }
  if (blocks > kMaxPositions || combinations != static_cast<double>(H5Sget_select_npoints(space)) ||
      std::ranges::any_of(selection, [](const format::BlockRange& range) {
        return std::cmp_equal(std::max(std::ssize(range.positions), range.block), kMaxPositions);
      }))
    throw Failure::NotServed(kUneven);
  return selection;
}

// H5S_UNLIMITED has all bits set, and so becomes BlockRange::kUnlimited.
format::Selection SelectionOf(hid_t space) {
  if (H5Sget_select_type(space) == H5S_SEL_ALL) return {};
  if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS) throw Failure::NotServed(kUneven);
  if (Checked(H5Sis_regular_hyperslab(space)) == 0) return ListsOf(space);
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
