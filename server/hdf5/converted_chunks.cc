#include "converted_chunks.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "format/parse_once.h"
#include "storage/derived_blob.h"

namespace tensorslice::hdf5 {
namespace {

// A worker's answer as a file, which has the path and the state of the one that it was made from.
class ConvertedChunk final : public DerivedBlob {
 public:
  ConvertedChunk(const BlobPointer& file, Answer answer)
      : DerivedBlob(file, DescriptionOf(*file, answer)), answer_(std::move(answer)) {}

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    for (const std::string& item : answer_.items) {
      const int64_t skipped = std::min(offset, std::ssize(item));
      out = out.subspan(item.copy(reinterpret_cast<char*>(out.data()), out.size(), skipped));
      offset -= skipped;
    }
    return absl::OkStatus();
  }

 private:
  static Description DescriptionOf(const Blob& file, const Answer& answer) {
    Description description = file.description();
    description.size = 0;
    for (const std::string& item : answer.items) description.size += std::ssize(item);
    return description;
  }

  const Answer answer_;
};

// A chunk's path is the numbers of the question that makes it, with spaces between them.
class Converter final : public BlobFinder {
 public:
  Converter(BlobPointer file, int64_t field, WorkerPool& workers)
      : file_(std::move(file)), field_(field), workers_(workers) {}

  PendingPointer<BlobPointer> StartOpen(const std::string& path,
                                        Portion /*portion*/) const override {
    return Deferred<BlobPointer>(/*is_quick=*/false, [this, path] { return Convert(path); });
  }

  std::string location() const override { return absl::StrCat(" field ", field_); }
  absl::Status ConfirmSince(absl::Time time) const override { return file_->ConfirmSince(time); }
  bool can_change() const override { return false; }
  bool is_far() const override { return file_->is_far(); }
  const void* open_file() const override { return file_->open_file(); }

 private:
  absl::StatusOr<BlobPointer> Convert(const std::string& path) const {
    std::vector<int64_t> question;
    for (const auto number : absl::StrSplit(path, ' ', absl::SkipEmpty()))
      std::ignore = absl::SimpleAtoi(number, &question.emplace_back());
    absl::StatusOr<Answer> answer;
    TS_RETURN_IF_ERROR(format::Inspect(*file_, nullptr, [&](const format::HeaderSource& source) {
      answer = workers_.Ask({FrameKind::kConvert, AsText<int64_t>(question)}, *file_, source);
    }));
    if (!answer.ok()) return WithContext(answer.status(), Quote(file_->description().path));
    return std::make_shared<const ConvertedChunk>(file_, *std::move(answer));
  }

  const BlobPointer file_;
  const int64_t field_;
  WorkerPool& workers_;
};

class ConvertedIndex final : public format::ChunkIndex {
 public:
  ConvertedIndex(const ConvertedField& field, Shape box, WorkerPool& workers)
      : address_(field.address), field_(field.number), box_(std::move(box)), workers_(workers) {}

  absl::StatusOr<std::vector<std::optional<format::ChunkPlace>>> Locate(
      const Blob& file, std::span<const format::ChunkPosition> chunks,
      Cache& /*cache*/) const override {
    return std::vector<std::optional<format::ChunkPlace>>(
        chunks.size(), format::ChunkPlace{{0, file.description().size}});
  }

  uint64_t id() const override { return address_; }

  std::string PathOf(const format::ChunkPosition& chunk) const override {
    Shape corner = box_;
    for (size_t axis = 0; axis < corner.size(); ++axis) corner[axis] *= chunk[axis];
    return absl::StrCat(address_, " ", field_, " ", absl::StrJoin(corner, " "), " ",
                        absl::StrJoin(box_, " "));
  }

  std::shared_ptr<const BlobFinder> FilesOf(
      const BlobPointer& file, std::shared_ptr<const BlobFinder> /*folder*/) const override {
    return std::make_shared<const Converter>(file, field_, workers_);
  }

 private:
  const uint64_t address_;
  const int64_t field_;
  const Shape box_;
  WorkerPool& workers_;
};

// Returns a box of whole stored chunks that is worth a question.
Shape BoxOf(const TensorSpec& spec, const ConvertedField& field) {
  constexpr int64_t kBytesOfABox = 1 << 20;
  constexpr int64_t kBytesOfAText = 256;
  const Shape& shape = spec.shape();
  int64_t room =
      kBytesOfABox / (spec.type() == DataType::kUnicode ? kBytesOfAText : spec.element_bytes());
  Shape box(shape.size());
  for (int axis = 0; axis < spec.rank(); ++axis) {
    const int64_t unit = axis >= field.rank           ? shape[axis]
                         : field.stored_chunk.empty() ? 1
                                                      : field.stored_chunk[axis];
    room /= box[axis] = std::max<int64_t>(std::min(unit, shape[axis]), 1);
  }
  for (int axis = field.rank; axis-- > 0;) {
    const int64_t times = std::max<int64_t>(std::min(room, (shape[axis] - 1) / box[axis] + 1), 1);
    box[axis] = std::max<int64_t>(std::min(box[axis] * times, shape[axis]), 1);
    room /= times;
  }
  return box;
}

}  // namespace

absl::StatusOr<format::StoredTensor> InConvertedChunks(format::StoredTensor tensor,
                                                       const ConvertedField& field,
                                                       WorkerPool& workers) {
  const TensorSpec& spec = tensor.layout.spec;
  if (!field.stored_chunk.empty() && std::ssize(field.stored_chunk) != field.rank)
    return Error(ErrorReason::kDamagedFile, "its chunk shape does not fit it");
  TS_ASSIGN_OR_RETURN(const TensorSpec chunk, spec.WithShape(BoxOf(spec, field)));
  TS_ASSIGN_OR_RETURN(format::Chunking chunking, format::Chunking::Of(chunk));
  const Shape box(chunk.shape().begin(), chunk.shape().begin() + field.rank);
  chunking.index = std::make_shared<const ConvertedIndex>(field, box, workers);
  chunking.listed_shape = field.stored_chunk;
  if (spec.type() == DataType::kUnicode)
    chunking.codecs = {{.kind = format::Codec::Kind::kVariableText, .decoded = {spec.type()}}};
  return format::StoredTensor{
      .layout = std::move(tensor.layout),
      .labels = std::move(tensor.labels),
      .chunking = std::make_shared<const format::Chunking>(std::move(chunking))};
}

}  // namespace tensorslice::hdf5
