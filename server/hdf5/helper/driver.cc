#include "driver.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "protocol.h"

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

namespace tensorslice::hdf5 {
namespace {

// The library reads a few bytes at a time, and each round trip costs as much as a block.
class ServedFile : public H5FD_t {
 public:
  herr_t Read(H5FD_mem_t kind, haddr_t offset, size_t bytes, char* out) {
    if (recorded != nullptr && kind == H5FD_MEM_DRAW) {
      *recorded = {static_cast<int64_t>(offset), static_cast<int64_t>(bytes)};
      return recorded->offset >= 0 ? 0 : -1;
    }
    while (bytes > 0 && offset < size) {
      const size_t made = BlockAt(offset / kBlockBytes).copy(out, bytes, offset % kBlockBytes);
      offset += made;
      out += made;
      bytes -= made;
    }
    std::memset(out, 0, bytes);
    return 0;
  }

  haddr_t size = 0;
  haddr_t addressed_end = 0;
  bool was_opened = false;
  ChunkPlace* recorded = nullptr;

 private:
  static constexpr haddr_t kBlockBytes = 8 << 10;
  static constexpr size_t kMaxBlocks = 256;

  const std::string& BlockAt(haddr_t number) {
    if (const auto kept = blocks_.find(number); kept != blocks_.end()) return kept->second;
    if (blocks_.size() == kMaxBlocks) blocks_.clear();
    const std::array range = {number * kBlockBytes,
                              std::min(kBlockBytes, size - number * kBlockBytes)};
    SendFrame(STDIN_FILENO, FrameKind::kRead, AsText<haddr_t>(range));
    std::optional<Frame> answer = ReceiveFrame(STDIN_FILENO);
    if (!answer) _exit(1);
    return blocks_[number] = std::move(answer->body);
  }

  std::map<haddr_t, std::string> blocks_;
};

ServedFile served;  // A process reads one file.

}  // namespace

Id RegisterDriver() {
  H5FD_class_t driver{};
#if H5_VERSION_GE(1, 13, 0)
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 400;  // Those from 256 to 511 need no registration.
#endif
  driver.name = "tensorslice";
  driver.maxaddr = INT64_MAX;
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.open = [](const char*, unsigned, hid_t, haddr_t) -> H5FD_t* {
    return std::exchange(served.was_opened, true) ? nullptr : &served;
  };
  driver.close = [](H5FD_t*) { return 0; };
  driver.get_eoa = [](const H5FD_t*, H5FD_mem_t) { return served.addressed_end; };
  driver.set_eoa = [](H5FD_t*, H5FD_mem_t, haddr_t end) {
    served.addressed_end = end;
    return 0;
  };
  driver.get_eof = [](const H5FD_t*, H5FD_mem_t) { return served.size; };
  driver.read = [](H5FD_t*, H5FD_mem_t kind, hid_t, haddr_t offset, size_t bytes, void* out) {
    return served.Read(kind, offset, bytes, static_cast<char*>(out));
  };
  driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, size_t, const void*) { return -1; };
  // Only with these does the library heed a file's own mark that it is being written.
  driver.lock = [](H5FD_t*, hbool_t) { return 0; };
  driver.unlock = [](H5FD_t*) { return 0; };

  Id access(H5Pcreate(H5P_FILE_ACCESS));
  Checked(H5Pset_driver(access, Checked(H5FDregister(&driver)), nullptr));
  Checked(H5Pset_cache(access, 0, 0, 0, 0));  // No chunk is ever read.
  return access;
}

Id OpenServedFile(hid_t access, int64_t bytes) {
  served.size = bytes;
  return Id(H5Fopen("served", H5F_ACC_RDONLY, access));
}

ChunkPlace RecordRawRead(absl::FunctionRef<void()> read) {
  ChunkPlace place;
  served.recorded = &place;
  const absl::Cleanup stop = [] { served.recorded = nullptr; };
  read();
  return place;
}

}  // namespace tensorslice::hdf5
