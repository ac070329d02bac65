#include "commands/unpack.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <vector>

#include "format/zip.h"
#include "io/mapping.h"
#include "streams.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;

// Copies the bytes that the tensor's elements lie among, with their right signs.
absl::StatusOr<io::File> CopyExtent(const std::string& name, const format::HeaderSource& source,
                                    const format::StoredTensor& tensor) {
  const format::HeaderSource bytes =
      tensor.packing->member ? format::OpenMember(source, *tensor.packing->member) : source;
  TS_ASSIGN_OR_RETURN(io::File copy, MakeTemporaryFile(name));
  std::vector<std::byte> piece;
  for (int64_t done = 0; done < tensor.ExtentBytes(); done += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, tensor.ExtentBytes() - done));
    TS_RETURN_IF_ERROR(bytes.ReadInto(tensor.byte_offset + done, piece));
    tensor.FlipSigns(piece);
    TS_RETURN_IF_ERROR(WriteAll(copy, piece));
  }
  return copy;
}

absl::StatusOr<io::File> GatherInOrder(const io::File& extent, const format::StoredTensor& tensor) {
  const TensorSpec& spec = tensor.layout.spec;
  const PerAxis<int64_t>& strides = tensor.packing->byte_strides;
  TS_ASSIGN_OR_RETURN(const auto mapping, io::Mapping::Make(extent, tensor.ExtentBytes()));
  TS_ASSIGN_OR_RETURN(io::File dense, MakeTemporaryFile(extent.name()));
  TS_RETURN_IF_ERROR(dense.CheckRoomFor(spec.byte_count()));  // An expanded view can be vast.
  std::vector<std::byte> piece;
  PerAxis<int64_t> position(strides.size());
  for (int64_t left = spec.element_count(), offset = 0; left-- > 0;) {
    const auto element = mapping->bytes().subspan(offset, ByteWidth(spec.type()));
    piece.insert(piece.end(), element.begin(), element.end());
    if (left == 0 || std::ssize(piece) >= kPieceBytes) {
      TS_RETURN_IF_ERROR(WriteAll(dense, piece));
      piece.clear();
    }
    for (size_t axis = strides.size(); axis-- > 0; position[axis] = 0) {
      const bool has_more = ++position[axis] < spec.shape()[axis];
      offset += has_more ? strides[axis] : strides[axis] * (1 - position[axis]);
      if (has_more) break;
    }
  }
  if (mapping->faulted()) return io::ErrnoError(EIO, "read", extent.name());
  return dense;
}

}  // namespace

absl::StatusOr<io::File> MakeTemporaryFile(const std::string& name) {
  const char* chosen = secure_getenv("TMPDIR");
  const std::string directory = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  std::string path = directory + "/tensorslice-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) return io::ErrnoError(errno, "make a temporary file in", directory);
  unlink(path.c_str());
  return io::File(descriptor, name);
}

absl::StatusOr<io::File> Unpack(const io::File& file, const format::HeaderSource& source,
                                const format::StoredTensor& tensor) {
  TS_ASSIGN_OR_RETURN(io::File extent, CopyExtent(file.name(), source, tensor));
  if (tensor.packing->byte_strides.empty()) return extent;
  return GatherInOrder(extent, tensor);
}

}  // namespace tensorslice::cli
