#include "index_nodes.h"

#include <array>
#include <cstring>

namespace tensorslice::hdf5 {
namespace {

using std::string_view_literals::operator""sv;

// Where a node has its addresses, given the library's default sizes.
struct NodeKind {
  std::string_view signature;
  size_t first;
  size_t stride;
  size_t bytes;
};

// From the HDF5 file format specification, sections III.A, III.B and III.G.
constexpr auto kNodeKinds = std::to_array<NodeKind>({
    {"TREE\0"sv, 32, 16, 544},  // A version 1 B-tree of a group, which leads to the next kind.
    {"SNOD\1"sv, 16, 40, 328},  // A symbol table node, which leads to objects' headers.
    {"BTIN\0\5"sv, 6, 1, 512},  // A version 2 B-tree of names. Its addresses follow its records.
    {"FHIB\0"sv, 17, 8, 17 + 512},  // An indirect block of the heap that holds those names' links.
});

}  // namespace

std::vector<int64_t> GuessAddressesIn(std::string_view bytes, int64_t end) {
  std::vector<int64_t> addresses;
  for (const NodeKind& kind : kNodeKinds) {
    for (size_t start = bytes.find(kind.signature); start != std::string_view::npos;
         start = bytes.find(kind.signature, start + 1)) {
      const std::string_view node = bytes.substr(start, kind.bytes);
      int64_t address = 0;
      for (size_t at = kind.first; at + sizeof(address) <= node.size(); at += kind.stride) {
        std::memcpy(&address, &node[at], sizeof(address));
        if (address > 0 && address < end) addresses.push_back(address);
      }
    }
  }
  return addresses;
}

}  // namespace tensorslice::hdf5
