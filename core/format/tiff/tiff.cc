// The first series of a TIFF file has the empty key. The others are "series1" and so on, and the
// smaller levels of each are "level1" and so on, below it.
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "format/readers.h"
#include "tensorslice/internal/status_macros.h"
#include "tiff/series.h"

namespace tensorslice::format {
namespace {

absl::StatusOr<StoredTensor> LabelledTensorOf(const tiff::Series& series, const tiff::Series& level,
                                              const tiff::Header& header, uint64_t id) {
  TS_ASSIGN_OR_RETURN(StoredTensor tensor, tiff::TensorOf(level, header, id));
  TS_ASSIGN_OR_RETURN(Labels labels, tiff::LabelsOf(series, level));
  TS_RETURN_IF_ERROR(header.file->Reserve(labels.MemoryBytes()));
  tensor.labels = std::make_shared<const Labels>(std::move(labels));
  return tensor;
}

}  // namespace

absl::StatusOr<Contents> ReadTiff(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const tiff::Header header, tiff::Header::Read(file));
  tiff::Pages pages(header);
  TS_ASSIGN_OR_RETURN(const std::vector<tiff::Series> all, tiff::FindSeries(pages));
  Contents::Builder builder(file);
  uint64_t id = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    const tiff::Series& series = all[i];
    const std::string key = i == 0 ? "" : absl::StrCat("series", i);
    TS_RETURN_IF_ERROR(builder.AddTensor(key, LabelledTensorOf(series, series, header, id++)));
    for (size_t depth = 1; const tiff::Series& level : series.levels) {
      TS_RETURN_IF_ERROR(builder.AddTensor(JoinKey(key, absl::StrCat("level", depth++)),
                                           LabelledTensorOf(series, level, header, id++)));
    }
  }
  return std::move(builder).Finish();
}

}  // namespace tensorslice::format
