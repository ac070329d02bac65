#include "virtual_array.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "budget/stop_scope.h"
#include "format/parse_once.h"
#include "format/readers.h"
#include "resolver.h"
#include "tensorslice/cast.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/text.h"
#include "virtual_placement.h"
#include "virtual_selections.h"

namespace tensorslice::server {
namespace {

using format::BlockRange;
using format::Selection;
using Sources = format::VirtualLayout::Sources;

constexpr int64_t kMaxVirtualCells = int64_t{1} << 24U;
constexpr int64_t kMaxOverlap = 8;  // How many mappings may cover a cell, on average.

std::string DescribeSource(const format::Link& link) {
  return absl::StrCat("its source ", Quote(link.key),
                      link.file.empty() ? "" : " in " + Quote(link.file));
}

absl::Status TooDeep() {
  return Error(ErrorReason::kDamagedFile,
               "virtual datasets lead in a circle, or through over %d others", kMaxJoinDepth);
}

absl::Status MissingSource(const format::Link& link) {
  return Error(ErrorReason::kDamagedFile, "%s is missing", DescribeSource(link));
}

format::Link SourceOfBlock(const format::VirtualLayout::Mapping& mapping, int64_t block) {
  const auto spell = [number = absl::StrCat(block)](const std::string& text) {
    return absl::StrReplaceAll(text, {{"%%", "%"}, {"%b", number}});
  };
  return {spell(mapping.source.file), spell(mapping.source.key)};
}

// libhdf5 clamps an integer that does not fit. A cast does so only from a float.
absl::StatusOr<std::vector<DataType>> CastsBetween(const TensorSpec& source,
                                                   const TensorSpec& dataset) {
  const DataType from = source.type();
  const DataType to = dataset.type();
  if (from == to && source.text_length() == dataset.text_length()) return std::vector<DataType>();
  const bool loses_sign =
      TraitsOf(from).kind == TypeKind::kSigned && TraitsOf(to).kind == TypeKind::kUnsigned;
  const bool may_clamp =
      IsInteger(from) && IsInteger(to) && (loses_sign || ByteWidth(to) <= ByteWidth(from));
  if (!CheckCast(from, to).ok() ||
      (may_clamp && std::min(ByteWidth(from), ByteWidth(to)) == sizeof(int64_t))) {
    return Error(ErrorReason::kUnsupportedType,
                 "it is %s, which this server does not convert to %s", source.TypeName(),
                 dataset.TypeName());
  }
  return may_clamp ? std::vector{from, DataType::kFloat64, to} : std::vector{from, to};
}

struct VirtualSource {
  format::Link link;
  StoredArray array;

  // If set, the array has only the right type and shape, and this stretch of its file says where
  // the elements lie. A rank needs few of a checkpoint's boxes, so each is parsed when it is read.
  std::optional<format::Stretch> saved_in = {};
};

absl::StatusOr<StoredArray> ArrayToRead(const VirtualSource& source, Cache& headers) {
  StoredArray array = source.array;
  if (!source.saved_in) return array;
  const auto parse = [&](const format::HeaderSource& file) {
    return format::ReadSavedTensor(file, *source.saved_in);
  };
  const std::string key = absl::StrCat("box ", source.saved_in->offset, " ", source.saved_in->bytes,
                                       " ", array.file->description().fingerprint);
  TS_ASSIGN_OR_RETURN(const auto saved,
                      format::ParseOnce<format::StoredTensor>(headers, key, *array.file, parse));
  if (saved->layout.spec != array.tensor.layout.spec) {
    return Error(ErrorReason::kDamagedFile, "it is %s, where the checkpoint's metadata says %s",
                 saved->layout.spec.ToString(), array.tensor.layout.spec.ToString());
  }
  array.tensor = *saved;
  return array;
}

// A mapping whose source is open, and whose selections are even and have limits.
struct BoundMapping {
  int64_t source;
  Selection from;
  Selection to;
};

// What one look-up knows of the virtual datasets that are sources of others.
struct Nesting {
  int depth = 0;
  std::map<std::string, StoredArray> assembled;
};

// Opens the sources of a layout, each once, and works out how far its unlimited mappings reach.
class SourceFinder {
 public:
  SourceFinder(const Catalog& catalog, const StoredArray& dataset, Nesting& nesting)
      : shape(dataset.tensor.layout.spec.shape()),
        catalog_(catalog),
        dataset_(dataset),
        nesting_(nesting),
        ticket_(catalog.caches().admission->Issue(Admission::Holder::kCache)) {}

  absl::Status FindAll();

  std::vector<VirtualSource> sources;
  std::vector<BoundMapping> mappings;
  Shape shape;
  int64_t memory_bytes = 0;

 private:
  // Returns the source's number, or no value if it is missing.
  absl::StatusOr<std::optional<int64_t>> Open(const format::Link& link);
  absl::Status Bind(const format::VirtualLayout::Mapping& mapping);
  absl::Status BindNumbered(const format::VirtualLayout::Mapping& mapping, size_t axis);
  absl::Status BindStretch(const format::VirtualLayout::Mapping& mapping);
  absl::Status Add(int64_t source, Selection from, const Selection& to);

  absl::Status AddSource(VirtualSource source) {
    constexpr int64_t kBytesOfASource = 2048;
    TS_RETURN_IF_ERROR(Reserve(kBytesOfASource));
    source.array.file = catalog_.mount().WithoutDescriptor(std::move(source.array.file));
    source.array.tensor.labels = nullptr;
    sources.push_back(std::move(source));
    return absl::OkStatus();
  }

  absl::Status Reserve(int64_t bytes) {
    memory_bytes += bytes;
    return ticket_->Reserve({.memory_bytes = bytes});
  }

  const Catalog& catalog_;
  const StoredArray& dataset_;
  Nesting& nesting_;
  const std::shared_ptr<Ticket> ticket_;
  std::map<std::pair<std::string, std::string>, int64_t> numbers_;
};

class VirtualArray final : public Join {
 public:
  VirtualArray(const TensorSpec& dataset, Caches& caches) : spec(dataset), caches_(caches) {}

  absl::Status Build(SourceFinder found, const format::StoredTensor& dataset,
                     const Cache::Reserve& reserve) {
    TS_RETURN_IF_ERROR(reserve(found.memory_bytes));
    dataset.virtual_layout->fill.copy(reinterpret_cast<char*>(fill_.data()),
                                      ByteWidth(spec.type()));
    format::StoredType{spec.type(), dataset.layout.byte_order}.Swap(fill_);
    if (IsText(spec.type()) &&
        dataset.virtual_layout->fill.find_first_not_of('\0') != std::string::npos)
      return Error(ErrorReason::kUnsupportedType,
                   "its fill value is a text, which this server does not read");
    sources_ = std::move(found.sources);
    needs_.join_depth = 1;
    for (const auto& [link, array, saved_in] : sources_) {
      const auto casts = CastsBetween(array.tensor.layout.spec, spec);
      TS_RETURN_IF_ERROR(WithContext(casts.status(), DescribeSource(link)));
      casts_.push_back(*casts);
      TS_ASSIGN_OR_RETURN(const SourcePointer source, Source::Open(array, absl::Now(), &caches_));
      needs_.Include(source->needs());
    }
    if (needs_.join_depth > kMaxJoinDepth) return TooDeep();
    for (auto& [source, from, to] : found.mappings) {
      for (Selection* selection : {&from, &to}) {
        if (spec.text_length() > 1) selection->push_back({.block = spec.text_length()});
      }
      auto placement = Placement::Make(to, ShapeOfScalars(spec), from,
                                       ShapeOfScalars(sources_[source].array.tensor.layout.spec));
      TS_RETURN_IF_ERROR(WithContext(placement.status(), Describe(source)));
      placements_.emplace_back(source, *std::move(placement));
    }
    TS_RETURN_IF_ERROR(CutIntoCells(reserve));
    TS_RETURN_IF_ERROR(AssignCells());
    if (dataset.virtual_layout->sources != Sources::kKeys && std::ranges::count(owners_, kFill) > 0)
      return Error(ErrorReason::kDamagedFile, "the boxes that were saved do not cover it");
    return absl::OkStatus();
  }

  Box BoxOf(int64_t cell) const override {
    if (owners_[cell] == kFill) return {};
    const auto& [source, placement] = placements_[owners_[cell]];
    return placement.BoxAt(grid_.CornerOf(cell), source);
  }

  absl::StatusOr<Member> Open(int64_t member, absl::Time wanted_at) const override {
    TS_ASSIGN_OR_RETURN(StoredArray array, ArrayToRead(sources_[member], caches_.headers));
    TS_ASSIGN_OR_RETURN(SourcePointer source, Source::Open(std::move(array), wanted_at, &caches_));
    return Member{std::move(source), casts_[member]};
  }

  std::string Describe(int64_t member) const override {
    return DescribeSource(sources_[member].link);
  }

  bool has_fleeting_source() const {
    return std::ranges::any_of(sources_, [](const VirtualSource& source) {
      return source.array.file->description().is_fleeting;
    });
  }

  const TensorSpec spec;

 private:
  static absl::Status TooIntricate() {
    return Error(ErrorReason::kLimitExceeded, "its mappings cut it into over %d boxes",
                 kMaxVirtualCells);
  }

  // A cell ends wherever any run does.
  absl::Status CutIntoCells(const Cache::Reserve& reserve) {
    CellBounds bounds;
    int64_t cells = 1;
    for (const int64_t length : ShapeOfScalars(spec)) {
      const size_t axis = bounds.size();
      std::vector<int64_t>& starts = bounds.emplace_back(std::vector<int64_t>{0, length});
      int64_t runs = 0;
      for (const auto& [source, placement] : placements_)
        runs += std::min(placement.RunCount(axis), kMaxVirtualCells + 1);
      if (runs > kMaxVirtualCells) return TooIntricate();
      TS_RETURN_IF_ERROR(reserve(2 * runs * int64_t{sizeof(int64_t)}));
      starts.reserve(2 * runs + 2);
      for (const auto& [source, placement] : placements_) {
        for (int64_t i = 0; i < placement.RunCount(axis); ++i) {
          const ElementRange run = placement.RunAt(axis, i);
          starts.insert(starts.end(), {run.begin, run.end});
        }
      }
      std::ranges::sort(starts);
      starts.erase(std::ranges::unique(starts).begin(), starts.end());
      cells *= std::ssize(starts) - 1;
      if (cells > kMaxVirtualCells) return TooIntricate();
    }
    TS_RETURN_IF_ERROR(reserve(cells * int64_t{sizeof(int32_t)}));
    owners_.assign(cells, kFill);
    TS_ASSIGN_OR_RETURN(grid_, Grid::MakeUneven(std::move(bounds)));
    return absl::OkStatus();
  }

  absl::Status AssignCells() {
    int64_t allowance = kMaxOverlap * kMaxVirtualCells;
    for (int32_t i = 0; i < std::ssize(placements_); ++i) {
      TS_RETURN_IF_ERROR(StopScope::CheckWanted());
      allowance -= Assign(i, 0, 0);
      if (allowance < 0) return TooIntricate();
    }
    return absl::OkStatus();
  }

  // Gives a placement its cells, from `axis` inwards, and returns how many those are.
  int64_t Assign(int32_t owner, size_t axis, int64_t cell) {
    if (axis == grid_.rank()) {
      owners_[cell] = owner;
      return 1;
    }
    const Placement& placement = placements_[owner].second;
    int64_t count = 0;
    for (int64_t i = 0; i < placement.RunCount(axis); ++i) {
      const ElementRange run = placement.RunAt(axis, i);
      for (int64_t at = run.begin; at < run.end; at = grid_.CellAround(axis, at).end)
        count += Assign(owner, axis + 1, cell + grid_.CellPart(axis, at));
    }
    return count;
  }

  Caches& caches_;
  std::vector<VirtualSource> sources_;
  std::vector<std::vector<DataType>> casts_;               // For each source.
  std::vector<std::pair<int64_t, Placement>> placements_;  // Each with its source.
  std::vector<int32_t> owners_;                            // Each cell's placement, or kFill.
};

using VirtualPointer = std::unique_ptr<VirtualArray>;

absl::Status Assemble(const Catalog& catalog, const std::string& name,
                      std::string_view pinned_version, Nesting& nesting, StoredArray& array) {
  if (nesting.depth == kMaxJoinDepth) return TooDeep();
  Cache& cache = catalog.caches().joins;
  const auto key_of = [&, file_version = array.version](std::string_view version) {
    return absl::StrFormat("%p virtual %s %s %s", &catalog, file_version, version, name);
  };
  auto made = cache.Find<VirtualPointer>(key_of(pinned_version));
  std::string version(pinned_version);
  if (made == nullptr) {
    SourceFinder finder(catalog, array, nesting);
    TS_RETURN_IF_ERROR(finder.FindAll());
    version = array.version;
    for (const VirtualSource& source : finder.sources) version += source.array.version;
    version = Digest(std::as_bytes(std::span(version)));
    const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<VirtualPointer> {
      TS_ASSIGN_OR_RETURN(const TensorSpec spec, array.tensor.layout.spec.WithShape(finder.shape));
      auto join = std::make_unique<VirtualArray>(spec, catalog.caches());
      TS_RETURN_IF_ERROR(join->Build(std::move(finder), array.tensor, reserve));
      return join;
    };
    // Chunks of a file that has only just changed are not cached, so such a source is found anew.
    const auto is_current = [](const VirtualPointer& kept) { return !kept->has_fleeting_source(); };
    TS_ASSIGN_OR_RETURN(made, cache.Get<VirtualPointer>(key_of(version), is_current, make));
  }
  array.version = std::move(version);
  array.join = std::shared_ptr<const Join>(made, made->get());
  array.tensor.layout = {(*made)->spec};
  return absl::OkStatus();
}

absl::Status SourceFinder::FindAll() {
  const auto& all = dataset_.tensor.virtual_layout->mappings;
  for (const auto& mapping : all) {
    const auto unlimited = std::ranges::find_if(mapping.to, &BlockRange::is_unlimited);
    if (unlimited != mapping.to.end()) shape[unlimited - mapping.to.begin()] = 0;
  }
  for (const auto& mapping : all) TS_RETURN_IF_ERROR(Bind(mapping));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<int64_t>> SourceFinder::Open(const format::Link& link) {
  TS_RETURN_IF_ERROR(StopScope::CheckWanted());
  if (const auto known = numbers_.find({link.file, link.key}); known != numbers_.end())
    return known->second;
  const Resolver resolver(catalog_, nullptr, Mount::Purpose::kRead);
  auto found = resolver.TensorLinkedFrom(dataset_.file, link);
  TS_RETURN_IF_ERROR(WithContext(found.status(), DescribeSource(link)));
  if (!*found) return std::nullopt;
  StoredArray& array = (*found)->array;
  if (HasVariableText(array.tensor))
    return Error(ErrorReason::kUnsupportedType, "%s has text of no fixed length",
                 DescribeSource(link));
  if (array.tensor.virtual_layout != nullptr) {
    const std::string name =
        absl::StrCat(link.file, " ", link.key, " from ", dataset_.file->description().path);
    if (const auto known = nesting_.assembled.find(name); known != nesting_.assembled.end()) {
      array = known->second;
    } else {
      ++nesting_.depth;
      TS_RETURN_IF_ERROR(Assemble(catalog_, name, "", nesting_, array));
      --nesting_.depth;
      array.file = catalog_.mount().WithoutDescriptor(std::move(array.file));
      nesting_.assembled.emplace(name, array);
    }
  }
  TS_RETURN_IF_ERROR(AddSource({link, std::move(array)}));
  return numbers_[{link.file, link.key}] = std::ssize(sources) - 1;
}

absl::Status SourceFinder::Bind(const format::VirtualLayout::Mapping& mapping) {
  if (dataset_.tensor.virtual_layout->sources != Sources::kKeys) return BindStretch(mapping);
  Selection to = mapping.to.empty() ? AllOf(dataset_.tensor.layout.spec.shape()) : mapping.to;
  const auto open_to = std::ranges::find_if(to, &BlockRange::is_unlimited);
  if (open_to != to.end() && std::ranges::none_of(mapping.from, &BlockRange::is_unlimited))
    return BindNumbered(mapping, open_to - to.begin());
  const format::Link link = SourceOfBlock(mapping, 0);
  TS_ASSIGN_OR_RETURN(const std::optional<int64_t> source, Open(link));
  if (!source) return MissingSource(link);
  return Add(*source, mapping.from, to);
}

absl::Status SourceFinder::BindStretch(const format::VirtualLayout::Mapping& mapping) {
  TS_RETURN_IF_ERROR(StopScope::CheckWanted());
  const auto file = Resolver(catalog_, nullptr, Mount::Purpose::kRead)
                        .FileLinkedFrom(*dataset_.file, mapping.source.file);
  TS_RETURN_IF_ERROR(WithContext(file.status(), DescribeSource(mapping.source)));
  if (*file == nullptr) return MissingSource(mapping.source);
  const Selection to = mapping.to.empty() ? AllOf(shape) : mapping.to;
  Shape sides;
  for (const BlockRange& range : to) sides.push_back(range.block);
  TS_ASSIGN_OR_RETURN(const TensorSpec spec, dataset_.tensor.layout.spec.WithShape(sides));
  const Blob::Description& description = (*file)->description();
  const auto [offset, bytes] = mapping.stretch;
  if (std::max(bytes, spec.byte_count()) > description.size - offset)
    return Error(ErrorReason::kDamagedFile, "%s is cut short", DescribeSource(mapping.source));
  VirtualSource source{mapping.source, {*file, {{spec}, offset}, nullptr, description.version}};
  if (dataset_.tensor.virtual_layout->sources == Sources::kSavedTensors)
    source.saved_in = mapping.stretch;
  TS_RETURN_IF_ERROR(AddSource(std::move(source)));
  return Add(std::ssize(sources) - 1, {}, to);
}

// Each block along `axis` has a source of its own. The first that is missing ends them, unless one
// of the next few shows that it is a gap.
absl::Status SourceFinder::BindNumbered(const format::VirtualLayout::Mapping& mapping,
                                        size_t axis) {
  constexpr int64_t kBlocksAhead = 8;
  Selection to = mapping.to;
  to[axis].count = 1;
  int64_t bound = 0;
  for (int64_t block = 0; block <= bound + kBlocksAhead && to[axis].start < INT64_MAX / 8;
       ++block) {
    TS_ASSIGN_OR_RETURN(const std::optional<int64_t> source, Open(SourceOfBlock(mapping, block)));
    if (block == bound ? !source && block == 0 : source.has_value())
      return MissingSource(SourceOfBlock(mapping, bound));
    if (!source) continue;
    TS_RETURN_IF_ERROR(Add(*source, mapping.from, to));
    to[axis].start += to[axis].stride;
    ++bound;
  }
  return absl::OkStatus();
}

absl::Status SourceFinder::Add(int64_t source, Selection from, const Selection& to) {
  constexpr int64_t kBytesOfAnAxis = 384;
  const Shape& lengths = sources[source].array.tensor.layout.spec.shape();
  if (from.empty()) from = AllOf(lengths);
  const auto add = [&](const Selection& even_from, const Selection& even_to) -> absl::Status {
    if (std::ssize(mappings) == kMaxJoinMembers)
      return Error(ErrorReason::kLimitExceeded, "the dataset has over %d mappings",
                   kMaxJoinMembers);
    TS_RETURN_IF_ERROR(Reserve(kBytesOfAnAxis * std::ssize(even_to)));
    for (size_t axis = 0; axis < even_to.size(); ++axis) {
      const BlockRange& range = even_to[axis];
      const int64_t span = CheckedMultiply(range.count - 1, range.stride).value_or(INT64_MAX);
      shape[axis] =
          std::max(shape[axis], CheckedAdd(span, range.start + range.block).value_or(INT64_MAX));
    }
    mappings.push_back({source, even_from, even_to});
    return absl::OkStatus();
  };
  return WithContext(ForEachEvenPart(from, to, lengths, add), DescribeSource(sources[source].link));
}

}  // namespace

absl::Status AssembleVirtual(const Catalog& catalog, const std::string& name,
                             std::string_view pinned_version, StoredArray& array) {
  Nesting nesting;
  return Assemble(catalog, name, pinned_version, nesting, array);
}

}  // namespace tensorslice::server
