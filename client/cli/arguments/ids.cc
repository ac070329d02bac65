#include "arguments/ids.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "arguments/id_text.h"
#include "arguments/values.h"
#include "format/npy.h"
#include "streams.h"
#include "tensorslice/cast.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cli {
namespace {

absl::StatusOr<IndexList> ParseIdArray(std::span<const std::byte> file) {
  TS_ASSIGN_OR_RETURN(const format::StoredTensor stored,
                      format::ParseNpy(format::HeaderSource(file)));
  const TensorSpec& spec = stored.layout.spec;
  const TypeKind kind = TraitsOf(spec.type()).kind;
  if (spec.element_count() == 0) return IndexList();  // np.array([]) has the type float64.
  if (spec.rank() > 1 || (kind != TypeKind::kSigned && kind != TypeKind::kUnsigned)) {
    return Invalid("it holds %s, and ids are integers along one axis", spec.ToString());
  }
  TS_RETURN_IF_ERROR(CheckIdCount(spec.element_count()));
  TS_ASSIGN_OR_RETURN(
      const TensorView view,
      TensorView::Make(stored.layout, file.subspan(stored.byte_offset, spec.byte_count())));
  std::vector<std::byte> dense(spec.byte_count());
  view.ReadDense(0, dense);

  IndexList ids(spec.element_count());
  Cast(spec.type(), DataType::kInt64, dense, reinterpret_cast<std::byte*>(ids.data()));
  if (const int64_t least = std::ranges::min(ids); kind == TypeKind::kUnsigned && least < 0)
    return Invalid("the id %d is past every axis", static_cast<uint64_t>(least));
  return ids;
}

}  // namespace

absl::StatusOr<IndexList> ReadIds(const std::string& path) {
  TS_ASSIGN_OR_RETURN(const std::string bytes, ReadText(path, kMaxIndexFileBytes));
  absl::StatusOr<IndexList> ids = format::LooksLikeNpy(bytes)
                                      ? ParseIdArray(std::as_bytes(std::span(bytes)))
                                      : ParseIdText(bytes);
  if (ids.ok()) return ids;
  return WithContext(ids.status(), path == "-" ? "standard input" : Quote(path));
}

absl::StatusOr<Index> TakeAlong(IndexList ids, int64_t axis) {
  if (axis < -kMaxRank || axis >= kMaxRank) {
    return Invalid("--axis: no tensor has an axis %d; the rank is at most %d", axis, kMaxRank);
  }
  Index index(std::abs(axis), Slice{});
  if (axis >= 0) {
    index.emplace_back(std::move(ids));
  } else {
    index.front() = std::move(ids);
    index.emplace(index.begin(), Ellipsis{});
  }
  return index;
}

}  // namespace tensorslice::cli
