#include "driver.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>

#include "absl/cleanup/cleanup.h"

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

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

// Returns the addresses below `end` that the nodes of groups' indexes within `bytes` seem to hold.
//
// libhdf5 walks a group's index one node after another, and across a network each node costs a
// round trip. A guess at where the nodes point lets the server fetch a whole level at once. A wrong
// guess costs a request, and changes no answer.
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

// The library reads a few bytes at a time, and each round trip costs as much as a block.
class ServedFile : public H5FD_t {
 public:
  herr_t Read(H5FD_mem_t kind, haddr_t offset, size_t bytes, char* out) {
    if (offset > INT64_MAX || bytes > INT64_MAX - offset) return -1;
    const auto begin = static_cast<int64_t>(offset);
    if (recorded != nullptr && kind == H5FD_MEM_DRAW) {
      *recorded = {begin, static_cast<int64_t>(offset + bytes)};
      return 0;
    }
    Copy(begin, {out, bytes});
    if (reads_to_anticipate > 0 && kind != H5FD_MEM_DRAW)
      Anticipate(GuessAddressesIn({out, bytes}, size - base));
    return 0;
  }

  // `start` is whole blocks, or the whole file.
  void SetStart(std::string_view start) {
    for (int64_t at = 0; at < std::ssize(start); at += kReadBytes)
      blocks_[at / kReadBytes] = start.substr(at, kReadBytes);
  }

  // Each round of the loop is one level of all the indexes that have been found.
  void Anticipate(std::vector<int64_t> addresses) {
    std::array<char, 1024> nearby{};  // An old-style group's B-tree follows the group's header.
    while (!addresses.empty()) {
      std::ranges::sort(addresses);
      std::vector<int64_t> offsets;
      std::vector<int64_t> blocks;
      for (const int64_t address : addresses) {
        if (reads_to_anticipate <= 0) break;
        if (address < 0 || address >= size - base || !explored_.insert(address).second) continue;
        const int64_t offset = offsets.emplace_back(base + address);
        for (const int64_t at : {offset, offset + std::ssize(nearby)}) {
          if (!anticipated_.insert(at / kReadBytes).second) continue;
          blocks.push_back(at / kReadBytes * kReadBytes);
          --reads_to_anticipate;
        }
      }
      if (!blocks.empty()) Server().Send(FrameKind::kAnticipate, blocks);
      addresses.clear();
      for (const int64_t offset : offsets) {
        Copy(offset, nearby);
        std::ranges::copy(GuessAddressesIn({nearby.data(), nearby.size()}, size - base),
                          std::back_inserter(addresses));
      }
    }
  }

  int64_t size = 0;
  int64_t base = 0;  // Addresses count from here, which is after any user block.
  int64_t reads_to_anticipate = 0;
  haddr_t addressed_end = 0;
  ByteRange* recorded = nullptr;

 private:
  static constexpr size_t kMaxBlocks = 32;

  void Copy(int64_t offset, std::span<char> out) {
    while (!out.empty() && offset < size) {
      const size_t copied =
          BlockAt(offset / kReadBytes).copy(out.data(), out.size(), offset % kReadBytes);
      offset += static_cast<int64_t>(copied);
      out = out.subspan(copied);
    }
    std::ranges::fill(out, 0);
  }

  const std::string& BlockAt(int64_t number) {
    if (const auto kept = blocks_.find(number); kept != blocks_.end()) return kept->second;
    if (blocks_.size() == kMaxBlocks) blocks_.clear();
    const int64_t offset = number * kReadBytes;
    Server().Send(FrameKind::kRead, std::array{offset, std::min(kReadBytes, size - offset)});
    const std::optional<Frame> answer = Server().Receive();
    if (!answer) _exit(EXIT_FAILURE);
    return blocks_[number] = answer->body;
  }

  std::map<int64_t, std::string> blocks_;
  std::set<int64_t> explored_;     // Addresses.
  std::set<int64_t> anticipated_;  // Numbers of blocks.
};

// A process has one file open at a time.
ServedFile served_file;
bool is_open = false;
hid_t access_properties = -1;

}  // namespace

Channel& Server() {
  static Channel server(STDIN_FILENO);
  return server;
}

void RegisterDriver() {
  H5FD_class_t driver{};
#if H5_VERSION_GE(1, 13, 0)
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 400;  // Those from 256 to 511 need no registration.
#endif
  driver.name = "tensorslice";
  driver.maxaddr = INT64_MAX;
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.open = [](const char*, unsigned, hid_t, haddr_t) -> H5FD_t* {
    return std::exchange(is_open, true) ? nullptr : &served_file;
  };
  driver.close = [](H5FD_t*) {
    is_open = false;
    return 0;
  };
  driver.get_eoa = [](const H5FD_t*, H5FD_mem_t) { return served_file.addressed_end; };
  driver.set_eoa = [](H5FD_t*, H5FD_mem_t, haddr_t end) {
    served_file.addressed_end = end;
    return 0;
  };
  driver.get_eof = [](const H5FD_t*, H5FD_mem_t) { return static_cast<haddr_t>(served_file.size); };
  driver.read = [](H5FD_t*, H5FD_mem_t kind, hid_t, haddr_t offset, size_t bytes, void* out) {
    return served_file.Read(kind, offset, bytes, static_cast<char*>(out));
  };
  driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, size_t, const void*) { return -1; };
  // Only with these does the library heed a file's own mark that it is being written.
  driver.lock = [](H5FD_t*, hbool_t) { return 0; };
  driver.unlock = [](H5FD_t*) { return 0; };

  access_properties = Checked(H5Pcreate(H5P_FILE_ACCESS));
  Checked(H5Pset_driver(access_properties, Checked(H5FDregister(&driver)), nullptr));
  Checked(H5Pset_cache(access_properties, 0, 0, 0, 0));  // No question reads a chunk twice.
}

// The cache counts an entry's size in the file, and takes up to 20 times that in memory.
void SizeCaches(int64_t allowance_bytes) {
  H5AC_cache_config_t cache{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  Checked(H5Pget_mdc_config(access_properties, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = allowance_bytes / 128;
  cache.incr_mode = H5C_incr__off;
  cache.flash_incr_mode = H5C_flash_incr__off;
  cache.decr_mode = H5C_decr__off;
  Checked(H5Pset_mdc_config(access_properties, &cache));
}

Id OpenServedFile(std::string_view opening) {
  if (is_open) throw Failure(ErrorReason::kDamagedFile, "libhdf5 has not closed the file before");
  served_file = {};
  const std::vector<int64_t> numbers = ValuesIn<int64_t>(opening.substr(0, 2 * sizeof(int64_t)));
  served_file.size = numbers.at(0);
  served_file.SetStart(opening.substr(2 * sizeof(int64_t)));
  Id file(H5Fopen("served", H5F_ACC_RDONLY, access_properties));
  served_file.base = static_cast<int64_t>(served_file.base_addr);
  served_file.reads_to_anticipate = numbers.at(1);
  return file;
}

void Anticipate(std::vector<int64_t> addresses) { served_file.Anticipate(std::move(addresses)); }

ByteRange RecordRawRead(absl::FunctionRef<void()> read) {
  ByteRange range;
  served_file.recorded = &range;
  const absl::Cleanup stop = [] { served_file.recorded = nullptr; };
  read();
  return range;
}

}  // namespace tensorslice::hdf5
