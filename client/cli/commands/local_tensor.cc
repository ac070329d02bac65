#include "commands/local_tensor.h"

#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <optional>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "format/conventions.h"
#include "format/formats.h"
#include "format/parse_once.h"
#include "format/upload.h"
#include "io/spool.h"
#include "reader/reader.h"
#include "storage/file_blob.h"
#include "streams.h"
#include "tensorslice/internal/copy_backend.h"

namespace tensorslice::cli {
namespace {

constexpr int64_t kMaxBytesSentWhole = int64_t{1} << 20U;
constexpr int64_t kMaxCopyBytesInMemory = int64_t{64} << 20U;
constexpr ReadLimits kReadLimits{.memory_bytes = int64_t{16} << 30U};

absl::StatusOr<BlobPointer> OpenBlob(const std::string& path) {
  TS_ASSIGN_OR_RETURN(io::File file, OpenInput(path));
  TS_ASSIGN_OR_RETURN(const io::FileStatus status, file.Stat());
  if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) {
    TS_ASSIGN_OR_RETURN(io::File spool, io::OpenSpoolFile(io::TemporaryDirectory(), file.name()));
    TS_RETURN_IF_ERROR(ReadToEnd(file, [&](std::span<const std::byte> bytes) {
      return WithContext(WriteAll(spool, bytes), "copying to TMPDIR");
    }));
    file = std::move(spool);
  } else if (!S_ISREG(status.st_mode)) {
    return Error(ErrorReason::kInvalidName, "%s is neither a file nor a pipe", Quote(file.name()));
  }
  TS_ASSIGN_OR_RETURN(BlobPointer blob,
                      FileBlob::Make(std::move(file), ReadMode::kMap, Versioning::kNone));
  // A blob leaves read-ahead to the reader, but a tensor that is sent whole does not pass through
  // it.
  TS_ASSIGN_OR_RETURN(const std::span<const std::byte> mapped, blob->Map());
  madvise(const_cast<std::byte*>(mapped.data()), mapped.size(), MADV_NORMAL);
  return blob;
}

template <typename Parser>
absl::StatusOr<format::Contents> ParseBlob(const Blob& blob, Parser parser) {
  absl::StatusOr<format::Contents> contents;
  TS_RETURN_IF_ERROR(
      format::Inspect(blob, nullptr, [&](const auto& file) { contents = parser(file); }));
  return contents;
}

// A name may say nothing, as a pipe's, so the mark decides. The name only tells an upload from
// other .safetensors files, and chooses the row that explains a file without a mark.
absl::StatusOr<format::Contents> ReadByMark(const format::HeaderSource& file,
                                            const std::string& name) {
  TS_RETURN_IF_ERROR(file.ReadStart().status());
  const format::FormatTable table;
  TS_ASSIGN_OR_RETURN(const format::Format* row, table.Recognize(table.unnamed(), file));
  const auto named = table.Split("", "file " + name);  // A row needs a stem.
  if (named && named->format->suffixes.front() == format::kUploadSuffix &&
      row == &table.WithSuffix(".safetensors"))
    return named->format->read(file);
  if (row != &table.unnamed()) return row->read(file);
  if (named && named->format->shard_suffix.empty() && named->format->data_suffix.empty() &&
      named->format->rank != format::Rank::kUnnamed && named->format != &table.WithSuffix(".bin"))
    return named->format->read(file);
  return Error(ErrorReason::kUnsupportedFormat,
               "no header gives its type; if it is raw data, say --raw TYPE[:SHAPE[:OFFSET]]");
}

std::string DescribeKeys(const format::Contents::Entries& entries) {
  constexpr int kMaxShown = 5;
  std::string text = entries.empty() ? "it has no tensors" : "its keys are";
  int shown = 0;
  for (const auto& entry : entries) {
    if (shown == kMaxShown) return absl::StrFormat("%s and %d more", text, entries.size() - shown);
    text += (shown++ == 0 ? " " : ", ") + Quote(entry.key());
  }
  return text;
}

absl::StatusOr<format::StoredTensor> ChooseTensor(const format::Contents& contents,
                                                  const std::optional<std::string>& key) {
  const format::Contents::Entries all = contents.From();
  if (!key && all.size() != 1 && contents.Find("") == nullptr) {
    return Error(ErrorReason::kInvalidName, "choose a tensor with --key; %s", DescribeKeys(all));
  }
  if (const auto* found = key ? contents.Find(*key) : &all.front())
    return contents.TensorOf(*found);
  if (all.size() == 1 && all.front().key().empty())
    return Error(ErrorReason::kInvalidName,
                 "--key needs a .safetensors file, or another that names its tensors");
  return Error(ErrorReason::kNotFound, "no key %s; %s", Quote(*key), DescribeKeys(all));
}

absl::StatusOr<format::StoredTensor> FindTensor(const Blob& blob, const LocalFile& local) {
  const absl::StatusOr<format::Contents> contents = ParseBlob(blob, [&](const auto& file) {
    // With a key, an upload is read as the .safetensors file that it is.
    return local.raw ? local.raw->Read(file) : ReadByMark(file, local.key ? "" : local.path);
  });
  if (contents.ok()) return ChooseTensor(*contents, local.key);

  // Megatron's .bin has no header, and is described by the .idx beside it.
  const std::string index_path = std::filesystem::path(local.path).replace_extension(".idx");
  if (std::error_code ignored; local.raw || !absl::EndsWithIgnoreCase(local.path, ".bin") ||
                               !std::filesystem::is_regular_file(index_path, ignored))
    return contents.status();
  TS_ASSIGN_OR_RETURN(const BlobPointer index, OpenBlob(index_path));
  TS_ASSIGN_OR_RETURN(const format::Contents described,
                      ParseBlob(*index, format::FormatTable().Split("", "file.idx")->format->read));
  TS_ASSIGN_OR_RETURN(const format::StoredTensor tokens, ChooseTensor(described, ""));
  TS_RETURN_IF_ERROR(tokens.layout.spec.CheckByteCount(blob.description().size));
  return ChooseTensor(format::Contents::Of(tokens), local.key);
}

absl::StatusOr<SharedBytes> AllocateCopy(int64_t bytes) {
  if (bytes <= kMaxCopyBytesInMemory) return BufferPool().Acquire(bytes);
  absl::StatusOr<SharedBytes> mapped = io::MapSpoolFile(io::TemporaryDirectory(), bytes, nullptr);
  return mapped.ok() ? mapped : WithContext(mapped.status(), "copying to TMPDIR");
}

}  // namespace

absl::StatusOr<LocalTensor> LocalTensor::Open(const LocalFile& local) {
  TS_ASSIGN_OR_RETURN(const BlobPointer blob, OpenBlob(local.path));
  absl::StatusOr<format::StoredTensor> tensor = FindTensor(*blob, local);
  if (!tensor.ok()) return WithContext(tensor.status(), Quote(blob->description().path));
  static Caches no_cache(std::make_shared<Admission>(AdmissionLimits{kReadLimits.memory_bytes}),
                         /*chunk_bytes=*/0);
  Caches* const caches = tensor->chunking != nullptr ? &no_cache : nullptr;
  TS_ASSIGN_OR_RETURN(SourcePointer source,
                      Source::Open({blob, *std::move(tensor)}, absl::Now(), caches));
  return LocalTensor(std::move(source));
}

format::Labels LocalTensor::labels() const {
  return source_->tensor().labels ? *source_->tensor().labels : format::Labels();
}

absl::Status LocalTensor::Decode(std::span<const Step> earlier) {
  TS_ASSIGN_OR_RETURN(const auto decoding, format::DecodingOf(source_->tensor()));
  if (!decoding) return absl::OkStatus();
  for (const Step& step : earlier) {
    const auto* pad = std::get_if<PadStep>(&step);
    if ((pad != nullptr && pad->mode == PadMode::kConstant) ||
        std::holds_alternative<CastStep>(step) || IsSummary(step))
      return Error(
          ErrorReason::kUnsupportedType,
          "for a local file, decode must come before any cast, summary or padding with a constant");
  }
  decoding_ = std::make_shared<const Decoding>(*decoding);
  TS_ASSIGN_OR_RETURN(decoded_spec_, TensorSpec::Make(decoding->result, spec().shape()));
  return absl::OkStatus();
}

absl::StatusOr<LocalTensor::Elements> LocalTensor::ReadFor(Operation& operation) const {
  TS_ASSIGN_OR_RETURN(const Steps steps, ToSteps(std::get<SliceOperation>(operation.kind),
                                                 operation.steps, spec().shape()));
  Steps picking;
  Steps remaining;
  bool has_new_values = false;
  for (const Step& step : steps) {
    has_new_values |= std::holds_alternative<PadStep>(step) || IsSummary(step);
    (has_new_values || std::holds_alternative<CastStep>(step) ? remaining : picking)
        .push_back(step);
  }
  const absl::StatusOr<TensorSpec> part = ValidateSteps(picking, spec());
  const int64_t bytes = spec().byte_count();
  if (bytes <= kMaxBytesSentWhole || !part.ok() || part->byte_count() > bytes / 4 * 3)
    return Pick({});
  operation = {.steps = std::move(remaining)};
  return Pick(picking);
}

absl::StatusOr<LocalTensor::Elements> LocalTensor::Pick(const Steps& steps) const {
  const Layout& layout = source_->layout();
  if (steps.empty() && decoding_ == nullptr &&
      std::ssize(source_->mapped()) == spec().byte_count() &&
      source_->strides() == layout.ByteStrides()) {
    source_->file()->NoteMappedRead(spec().byte_count());  // A zip member is then checked in full.
    TS_RETURN_IF_ERROR(Confirm());
    TS_ASSIGN_OR_RETURN(TensorView view, TensorView::Make(layout, source_->mapped()));
    return Elements{std::move(view), source_};
  }
  Steps chain = steps;
  if (decoding_ != nullptr) chain.emplace_back(DecodeStep{});
  TS_ASSIGN_OR_RETURN(const Plan plan, Plan::Make(Index(), chain, layout, source_->strides(),
                                                  ReserveFreely, decoding_));
  TS_ASSIGN_OR_RETURN(const SharedBytes copy, AllocateCopy(plan.result().byte_count()));
  const auto ticket =
      std::make_shared<Admission>(AdmissionLimits{kReadLimits.memory_bytes})->Issue();
  TS_RETURN_IF_ERROR(
      ticket->Reserve(source_->CostOf(plan, kReadLimits, /*may_be_brief=*/false).demand));
  const std::array parts = {
      ReadPart{source_.get(), &plan, {0, plan.result().scalar_count()}, copy.bytes}};
  TS_RETURN_IF_ERROR(Read(parts, {CopyBackend(), *ticket, Workers(), Workers()}).status);
  TS_RETURN_IF_ERROR(Confirm());
  TS_ASSIGN_OR_RETURN(TensorView view, TensorView::Make(Layout{plan.result()}, copy.bytes));
  return Elements{std::move(view), copy.owner};
}

}  // namespace tensorslice::cli
