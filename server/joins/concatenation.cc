#include "concatenation.h"

#include <algorithm>
#include <set>
#include <utility>

#include "format/conventions.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// So few flat members stay open from one read to the next, and are read through their mappings.
constexpr size_t kMaxMappedMembers = 128;

constexpr auto kNotATime = static_cast<uint64_t>(INT64_MIN);  // xarray writes it with no mark.

}  // namespace

absl::StatusOr<std::unique_ptr<const Concatenation>> Concatenation::Make(
    const Joins& joins, Members members, const JoinAxis& axis, const Workers& waiters,
    const Cache::Reserve& reserve) {
  TS_RETURN_IF_ERROR(
      reserve(MemoryBytesOf(members.pinned) +
              std::ssize(members.pinned) * int64_t{sizeof(Part) + 8 * sizeof(int64_t)}));
  std::unique_ptr<Concatenation> join(new Concatenation(joins, std::move(members.pinned)));
  Agreement agreement(joins, join->members_, axis);
  TS_RETURN_IF_ERROR(agreement.Begin());
  Mutex mutex;
  TS_RETURN_IF_ERROR(ForEachMember(waiters, join->members_.size(), [&](size_t i) -> absl::Status {
    TS_ASSIGN_OR_RETURN(Contribution added, agreement.Check(join->members_[i]));
    join->parts_[i] = {added.length, added.text_length, std::move(added.decoding)};
    const MutexLock lock(mutex);
    join->needs_.Include(added.needs);
    join->has_coordinates_elsewhere_ |= added.has_coordinates_elsewhere;
    return absl::OkStatus();
  }));
  ReadNeeds& needs = join->needs_;
  if (needs.join_depth > kMaxJoinDepth)
    return Error(ErrorReason::kLimitExceeded, "joins may lie at most %d deep", kMaxJoinDepth);
  join->maps_members_ = join->members_.size() <= kMaxMappedMembers && needs.chunk_shape.empty() &&
                        needs.join_depth == 1 && !needs.is_far &&
                        std::ranges::none_of(join->members_, [&](const Stored& member) {
                          return joins.DefinitionOf(member) != nullptr;
                        });
  needs.keeps_files_open |= join->maps_members_;

  const TensorSpec& first = agreement.first().array.tensor.layout.spec;
  join->axis_ = agreement.axis();
  join->stored_type_ = first.type();
  if (axis.is_new && std::ssize(needs.chunk_shape) == first.rank() && first.rank() > 0)
    needs.chunk_shape.insert(needs.chunk_shape.begin() + static_cast<int64_t>(join->axis_), 1);
  TS_ASSIGN_OR_RETURN(const DataType type, join->ChooseType());
  TS_RETURN_IF_ERROR(join->LayOut(first, type, axis.is_new));
  TS_RETURN_IF_ERROR(join->TakeLabels(agreement.first(), axis));
  TS_RETURN_IF_ERROR(reserve(join->found_->array.tensor.labels->MemoryBytes()));
  join->found_->array.version = std::move(members.version);
  return join;
}

// Members stay as they are stored only if one set of attributes can speak for them all.
absl::StatusOr<DataType> Concatenation::ChooseType() {
  const std::optional<Decoding>& first = parts_.front().decoding;
  is_decoded_ = (first && first->is_packed()) || std::ranges::any_of(parts_, [&](const Part& part) {
                  return part.decoding != first;
                });
  if (!is_decoded_) return stored_type_;
  std::set<DataType> types;
  bool is_recounted = false;
  for (const Part& part : parts_) {
    types.insert(part.decoding ? part.decoding->result : stored_type_);
    if (!part.decoding || !part.decoding->recount) continue;
    is_recounted = true;
    has_fractions_ |= part.decoding->recount->divisor != 1;
  }
  const bool are_integers = std::ranges::all_of(types, IsInteger);
  if (is_recounted) {
    const DataType type = are_integers && !has_fractions_ ? DataType::kInt64 : DataType::kFloat64;
    for (Part& part : parts_) {
      if (!part.decoding) part.decoding = {stored_type_, stored_type_};
      Decoding& decoding = *part.decoding;
      if (decoding.recount || IsInteger(decoding.result)) decoding.result = type;
      if (decoding.stored == DataType::kInt64 && type == DataType::kFloat64)
        decoding.missing.push_back(kNotATime);
    }
    return type;
  }
  if (types.size() == 1) return *types.begin();
  if (are_integers) {
    const auto other =
        std::ranges::find_if(parts_, [&](const Part& part) { return part.decoding != first; });
    return Error(ErrorReason::kMembersDiffer,
                 "%s and %s cannot be joined: by its _Unsigned, only one has a sign",
                 Quote(members_.front().name), Quote(members_[other - parts_.begin()].name));
  }
  const auto fits_float32 = [](DataType type) {
    return type == DataType::kFloat32 || ByteWidth(type) <= 2;
  };
  return std::ranges::all_of(types, fits_float32) ? DataType::kFloat32 : DataType::kFloat64;
}

absl::Status Concatenation::LayOut(const TensorSpec& first, DataType type, bool is_new_axis) {
  std::vector<int64_t> starts = {0};
  std::set<int64_t> text_lengths = {0};
  for (int64_t i = 0; i < std::ssize(parts_); ++i) {
    text_lengths.insert(parts_[i].text_length);
    if (parts_[i].length == 0) continue;
    filled_.push_back(i);
    starts.push_back(CheckedAdd(starts.back(), parts_[i].length).value_or(INT64_MAX));
  }
  Shape shape = first.shape();
  if (is_new_axis) shape.insert(shape.begin() + static_cast<int64_t>(axis_), 0);
  shape[axis_] = starts.back();
  TS_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(type, shape, *text_lengths.rbegin()));
  CellBounds bounds;
  for (const int64_t length : shape) bounds.push_back({0, length});
  bounds[axis_] = std::move(starts);
  if (spec.text_length() > 1) bounds.emplace_back(text_lengths.begin(), text_lengths.end());
  TS_ASSIGN_OR_RETURN(grid_, Grid::MakeUneven(std::move(bounds)));
  found_ = {{.tensor = {{std::move(spec)}}}};
  return absl::OkStatus();
}

// The join's `chunking` has only what describes it: the first member's chunks, and a missing value.
absl::Status Concatenation::TakeLabels(const FoundTensor& first, const JoinAxis& axis) {
  format::StoredTensor& tensor = found_->array.tensor;
  const TensorInfo info = first.Describe("");
  format::Labels labels =
      first.array.tensor.labels != nullptr ? *first.array.tensor.labels : format::Labels();
  if (is_decoded_) {
    TS_ASSIGN_OR_RETURN(labels, format::LabelsOnceDecoded(std::move(labels)));
  }
  format::Chunking chunking{.shape = info.chunk_shape, .fill = info.missing_value};
  chunking.fill_is_missing_value =
      !is_decoded_ && !info.missing_value.empty() && labels.names_dimensions;
  labels.has_restated_fractions |= has_fractions_;
  if (axis.is_new) {
    const auto at = static_cast<int64_t>(axis_);
    if (!chunking.shape.empty()) chunking.shape.insert(chunking.shape.begin() + at, 1);
    if (!axis.name.empty() || !info.dimension_names.empty()) {
      labels.dimension_names.resize(info.spec.rank());
      labels.dimension_names.insert(labels.dimension_names.begin() + at, axis.name);
    }
    labels.netcdf_dimension_names.clear();
  }
  found_->first_member = first.first_member.empty() ? members_.front().name : first.first_member;
  found_->joined_dimensions = first.joined_dimensions;
  if (axis_ < labels.dimension_names.size())
    found_->joined_dimensions.push_back(labels.dimension_names[axis_]);
  tensor.labels = std::make_shared<const format::Labels>(std::move(labels));
  tensor.chunking = std::make_shared<const format::Chunking>(std::move(chunking));
  return absl::OkStatus();
}

FoundTensor Concatenation::AsFound(const std::shared_ptr<const Concatenation>& self) {
  FoundTensor found = *self->found_;
  found.array.join = self;
  return found;
}

Join::Box Concatenation::BoxOf(int64_t cell) const {
  Box box{filled_[grid_.PositionOf(cell)[axis_]]};
  const Part& part = parts_[box.member];
  Shape shape = grid_.shape();
  shape[axis_] = part.length;
  if (found_->array.tensor.layout.spec.text_length() > 1) {
    box.first = grid_.CornerOf(cell).back();
    if (box.first >= part.text_length) return {};
    shape.back() = part.text_length;
  }
  box.steps.resize(shape.size());
  int64_t pitch = 1;
  for (size_t axis = shape.size(); axis-- > 0; pitch *= shape[axis]) box.steps[axis] = pitch;
  return box;
}

int64_t Concatenation::ScalarCountOf(const Part& part) const {
  const TensorSpec& spec = found_->array.tensor.layout.spec;
  return spec.element_count() / spec.shape()[axis_] * part.length * part.text_length;
}

absl::StatusOr<Join::Member> Concatenation::Open(int64_t member, absl::Time wanted_at) const {
  const Stored& name = members_[member];
  if (maps_members_) {
    TS_ASSIGN_OR_RETURN(StoredArray array,
                        joins_.catalogs().of(name.name).FindToRead(name.name, name.version));
    return OpenArray(member, std::move(array), wanted_at);
  }
  TS_ASSIGN_OR_RETURN(auto found, joins_.FindMember(name, /*may_lack=*/false));
  return OpenArray(member, std::move(found->array), wanted_at);
}

std::optional<Join::Member> Concatenation::OpenIfBrief(int64_t member, absl::Time wanted_at,
                                                       Memo& memo) const {
  if (!maps_members_) return std::nullopt;
  const Stored& name = members_[member];
  std::optional<StoredArray> array =
      joins_.catalogs().of(name.name).recent_names().Find(name.name, &memo);
  if (!array || array->version != name.version) return std::nullopt;
  absl::StatusOr<Member> open = OpenArray(member, *std::move(array), wanted_at);
  return open.ok() ? std::optional(*std::move(open)) : std::nullopt;
}

absl::StatusOr<Join::Member> Concatenation::OpenArray(int64_t member, StoredArray&& array,
                                                      absl::Time wanted_at) const {
  // A writer can keep a file's version, and the join's boxes must never meet another shape.
  if (const TensorSpec& spec = array.tensor.layout.spec;
      spec.type() != stored_type_ || spec.scalar_count() != ScalarCountOf(parts_[member]))
    return Error(ErrorReason::kSourceChanged, "it has become %s", spec.ToString());
  Member open;
  TS_ASSIGN_OR_RETURN(open.source, Source::Open(std::move(array), wanted_at, &joins_.caches()));
  if (!is_decoded_) return open;
  open.decoding = parts_[member].decoding;
  open.types = {stored_type_};
  if (open.decoding) open.types.push_back(open.decoding->result);
  const DataType type = found_->array.tensor.layout.spec.type();
  if (open.types.back() != type) open.types.push_back(type);
  if (open.types.size() == 1) open.types.clear();
  return open;
}

}  // namespace tensorslice::server
