#include "agreement.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "members.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"
#include "time_units.h"

namespace tensorslice::server {
namespace {

// Returns a name for each axis, which may be empty.
std::vector<std::string> DimensionsOf(const format::StoredTensor& tensor) {
  std::vector<std::string> names;
  if (tensor.labels != nullptr) names = tensor.labels->dimension_names;
  names.resize(tensor.layout.spec.rank());
  return names;
}

bool HasAnyName(const std::vector<std::string>& dimensions) {
  return std::ranges::count(dimensions, "") < std::ssize(dimensions);
}

std::string SpellDimensions(const std::vector<std::string>& names) {
  return "(" + Escape(absl::StrJoin(names, ", "), 400) + ")";
}

absl::Status NoSuchAxis(const JoinAxis& axis, const Stored& member,
                        const format::StoredTensor& tensor) {
  if (axis.name.empty() || axis.is_new) {
    return Error(ErrorReason::kInvalidIndex, "axis %d is out of range for %s, which is %s",
                 axis.position, Quote(member.name), tensor.layout.spec.ToString());
  }
  const std::vector<std::string> names = DimensionsOf(tensor);
  return Error(ErrorReason::kInvalidIndex,
               "%s has no dimension %s, but %s; to stack the members, ask for a new axis",
               Quote(member.name), Quote(axis.name),
               HasAnyName(names) ? SpellDimensions(names) : "only axes by number");
}

}  // namespace

std::optional<size_t> FindAxis(const JoinAxis& wanted, std::span<const std::string> dimensions) {
  const int64_t rank = std::ssize(dimensions) + (wanted.is_new ? 1 : 0);
  const int64_t axis = wanted.name.empty() || wanted.is_new
                           ? wanted.position
                           : std::ranges::find(dimensions, wanted.name) - dimensions.begin();
  if (axis < -rank || axis >= rank) return std::nullopt;
  return axis < 0 ? axis + rank : axis;
}

Agreement::Agreement(const Joins& joins, std::span<const Stored> members, const JoinAxis& axis)
    : joins_(joins),
      first_name_(members.front()),
      wanted_axis_(axis),
      shared_start_(first_name_.name) {
  for (const Stored& member : members)
    shared_start_.erase(std::ranges::mismatch(shared_start_, member.name).in1, shared_start_.end());
}

absl::Status Agreement::Begin() {
  auto found = joins_.FindMember(first_name_, /*may_lack=*/false);
  TS_RETURN_IF_ERROR(WithContext(found.status(), DescribeMember(first_name_)));
  first_ = *std::move(found);
  Subject subject{first_name_, *first_, DimensionsOf(first_->array.tensor)};
  const std::optional<size_t> position = FindAxis(wanted_axis_, subject.dimensions);
  if (!position) return NoSuchAxis(wanted_axis_, first_name_, first_->array.tensor);
  if (wanted_axis_.is_new && !wanted_axis_.name.empty() &&
      std::ranges::count(subject.dimensions, wanted_axis_.name) > 0)
    return Error(ErrorReason::kInvalidIndex, "%s has the dimension %s already",
                 Quote(first_name_.name), Quote(wanted_axis_.name));
  axis_ = *position;
  auto meaning = MeaningOf(subject);
  TS_RETURN_IF_ERROR(WithContext(meaning.status(), DescribeMember(first_name_)));
  meaning_ = *std::move(meaning);
  return Check(first_name_).status();
}

absl::StatusOr<Contribution> Agreement::Check(const Stored& member) {
  const auto found = joins_.FindMember(member, /*may_lack=*/false);
  TS_RETURN_IF_ERROR(WithContext(found.status(), DescribeMember(member)));
  Subject subject{member, **found, DimensionsOf((*found)->array.tensor)};
  const absl::Status status = Compare(subject);
  if (status.ok()) return std::move(subject.contribution);
  if (DetailsOf(status).reason != ErrorReason::kMembersDiffer)
    return WithContext(status, DescribeMember(member));
  return WithContext(status, absl::StrFormat("%s and %s cannot be joined",
                                             Quote(subject.other->name), Quote(member.name)));
}

absl::Status Agreement::Compare(Subject& subject) {
  const format::StoredTensor& tensor = subject.found.array.tensor;
  const TensorSpec& spec = tensor.layout.spec;
  Contribution& contribution = subject.contribution;
  subject.other = &first_name_;
  TS_RETURN_IF_ERROR(CheckLayout(spec));
  contribution.length = wanted_axis_.is_new ? 1 : spec.shape()[axis_];
  contribution.text_length = spec.text_length();
  TS_ASSIGN_OR_RETURN(contribution.decoding, format::DecodingOf(tensor));
  TS_ASSIGN_OR_RETURN(const format::Meaning meaning, MeaningOf(subject));
  TS_ASSIGN_OR_RETURN(const std::optional<Recount> recount, RecountInto(meaning_, meaning));
  if (recount) {
    if (!IsReal(spec.type()))
      return Error(ErrorReason::kMembersDiffer, "their units are %s and %s", Quote(meaning_.units),
                   Quote(meaning.units));
    if (!contribution.decoding) contribution.decoding = {spec.type(), spec.type()};
    contribution.decoding->recount = recount;
  }
  TS_RETURN_IF_ERROR(CheckDimensions(subject));
  std::set<std::string> leaves(subject.dimensions.begin(), subject.dimensions.end());
  leaves.insert(meaning.coordinates.begin(), meaning.coordinates.end());
  for (const std::string& leaf : leaves) TS_RETURN_IF_ERROR(CheckCoordinate(subject, leaf));
  TS_ASSIGN_OR_RETURN(const SourcePointer source,
                      Source::Open(subject.found.array, absl::InfinitePast(), &joins_.caches()));
  contribution.needs = source->needs();
  return absl::OkStatus();
}

absl::Status Agreement::CheckLayout(const TensorSpec& spec) const {
  const TensorSpec& first = first_->array.tensor.layout.spec;
  if (spec.type() != first.type())
    return Error(ErrorReason::kMembersDiffer, "their types are %s and %s", first.TypeName(),
                 spec.TypeName());
  Shape shape = spec.shape();
  if (!wanted_axis_.is_new && spec.rank() == first.rank()) shape[axis_] = first.shape()[axis_];
  if (shape == first.shape()) return absl::OkStatus();
  return Error(ErrorReason::kMembersDiffer, "their shapes are %s and %s, %s",
               FormatShape(first.shape()), FormatShape(spec.shape()),
               wanted_axis_.is_new ? "and only equal shapes are stacked"
                                   : absl::StrFormat("and may differ only along axis %d", axis_));
}

absl::Status Agreement::CheckDimensions(Subject& subject) {
  if (!HasAnyName(subject.dimensions)) return absl::OkStatus();
  const MutexLock lock(mutex_);
  if (dimensions_.member == nullptr) dimensions_ = {&subject.name, subject.dimensions};
  const auto may_be_same = [](const std::string& a, const std::string& b) {
    return a.empty() || b.empty() || a == b;
  };
  if (std::ranges::equal(dimensions_.value, subject.dimensions, may_be_same))
    return absl::OkStatus();
  subject.other = dimensions_.member;
  return Error(ErrorReason::kMembersDiffer, "their dimensions are %s and %s",
               SpellDimensions(dimensions_.value), SpellDimensions(subject.dimensions));
}

// What varies along the join's axis need not agree, and along a new axis a scalar may vary.
absl::Status Agreement::CheckCoordinate(Subject& subject, const std::string& leaf) {
  const auto is_joined = [&](const std::string& dimension) {
    return !dimension.empty() &&
           ((!wanted_axis_.is_new && dimension == subject.dimensions[axis_]) ||
            std::ranges::count(subject.found.joined_dimensions, dimension) > 0);
  };
  if (is_joined(leaf)) return absl::OkStatus();
  TS_ASSIGN_OR_RETURN(const std::optional<FoundTensor> found, FindNeighbour(subject, leaf));
  if (!found) return absl::OkStatus();
  const std::vector<std::string> dimensions = DimensionsOf(found->array.tensor);
  if ((wanted_axis_.is_new && dimensions.empty()) || std::ranges::any_of(dimensions, is_joined))
    return absl::OkStatus();
  auto read = Coordinate::Read(leaf, *found, joins_.caches());
  TS_RETURN_IF_ERROR(WithContext(read.status(), "its coordinate " + Quote(leaf)));
  const auto own = std::make_shared<const Coordinate>(*std::move(read));
  MutexLock lock(mutex_);
  const auto [member, expected] = coordinates_.insert({leaf, {&subject.name, own}}).first->second;
  lock.Unlock();
  subject.other = member;
  return expected->CheckEqual(*own);
}

absl::StatusOr<format::Meaning> Agreement::MeaningOf(Subject& subject) const {
  TS_ASSIGN_OR_RETURN(format::Meaning meaning, format::MeaningOf(subject.found.array.tensor));
  if (!meaning.units.empty() || !HasAnyName(subject.dimensions)) return meaning;
  const std::string own_leaf = subject.name.name.substr(subject.name.name.rfind('/') + 1);
  for (const std::string& leaf :
       std::set<std::string>{subject.dimensions.front(), wanted_axis_.name, "time"}) {
    TS_ASSIGN_OR_RETURN(const std::optional<FoundTensor> neighbour, FindNeighbour(subject, leaf));
    if (!neighbour) continue;
    TS_ASSIGN_OR_RETURN(const format::Meaning bounded, format::MeaningOf(neighbour->array.tensor));
    if (bounded.bounds != own_leaf) continue;
    meaning.units = bounded.units;
    meaning.calendar = bounded.calendar;
  }
  return meaning;
}

absl::StatusOr<std::optional<FoundTensor>> Agreement::FindNeighbour(Subject& subject,
                                                                    const std::string& leaf) const {
  const FoundTensor& found = subject.found;
  const std::string& name = found.first_member.empty() ? subject.name.name : found.first_member;
  for (int levels = 1; const std::optional<std::string> folder = FolderAbove(name, levels);
       ++levels) {
    if (!IsPlainPath(leaf) || shared_start_.starts_with(*folder)) break;
    if (auto at_hand = found.NeighbourAtHand(levels, leaf)) return at_hand;
    if (found.LacksNeighbour(levels, leaf)) continue;
    auto neighbour = joins_.FindMember({*folder + leaf}, /*may_lack=*/true);
    TS_RETURN_IF_ERROR(WithContext(neighbour.status(), "its coordinate " + Quote(leaf)));
    subject.contribution.has_coordinates_elsewhere |= found.contents.expired() || found.key.empty();
    if (*neighbour) return neighbour;
  }
  return std::nullopt;
}

}  // namespace tensorslice::server
