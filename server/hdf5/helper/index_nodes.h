// libhdf5 walks a group's index one node after another, and across a network each node costs a
// round trip. A guess at where the nodes point lets the server fetch a whole level at once. A wrong
// guess costs a request, and changes no answer.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tensorslice::hdf5 {

// Returns the addresses below `end` that the nodes of groups' indexes within `bytes` seem to hold.
std::vector<int64_t> GuessAddressesIn(std::string_view bytes, int64_t end);

}  // namespace tensorslice::hdf5
