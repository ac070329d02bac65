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
  std::vector<std::string> names =
      tensor.labels != nullptr ? tensor.labels->dimension_names : std::vector<std::string>();
  names.resize(tensor.layout.spec.rank());
  return names;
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
               std::ranges::count(names, "") < std::ssize(names) ? SpellDimensions(names)
                                                                 : "only axes by number");
}

}  // namespace

std::optional<size_t> FindAxis(const JoinAxis& wanted, const format::StoredTensor& tensor) {
  const std::vector<std::string> names = DimensionsOf(tensor);
  const int64_t rank = std::ssize(names) + (wanted.is_new ? 1 : 0);
  const int64_t axis = wanted.name.empty() || wanted.is_new
                           ? wanted.position
                           : std::ranges::find(names, wanted.name) - names.begin();
  if (axis < -rank || axis >= rank) return std::nullopt;
  return axis < 0 ? axis + rank : axis;
}

absl::StatusOr<Agreement> Agreement::Make(const Joins& joins, std::span<const Stored> members,
                                          const JoinAxis& axis) {
  auto found = joins.FindMember(members.front(), /*may_lack=*/false);
  TS_RETURN_IF_ERROR(WithContext(found.status(), DescribeMember(members.front())));
  Agreement agreement(joins, members.front(), **std::move(found));
  const format::StoredTensor& tensor = agreement.first_.array.tensor;
  const std::optional<size_t> position = FindAxis(axis, tensor);
  if (!position) return NoSuchAxis(axis, members.front(), tensor);
  if (axis.is_new && !axis.name.empty() && FindAxis({.name = axis.name}, tensor))
    return Error(ErrorReason::kInvalidIndex, "%s has the dimension %s already",
                 Quote(members.front().name), Quote(axis.name));
  agreement.axis_ = *position;
  agreement.is_new_axis_ = axis.is_new;
  auto meaning = format::MeaningOf(tensor);
  TS_RETURN_IF_ERROR(WithContext(meaning.status(), DescribeMember(members.front())));
  agreement.meaning_ = *std::move(meaning);
  if (members.size() == 1) return agreement;
  TS_RETURN_IF_ERROR(agreement.ReadCoordinates(members));
  if (agreement.meaning_.units.empty()) TS_RETURN_IF_ERROR(agreement.FindBounded(members, axis));
  return agreement;
}

absl::Status Agreement::FindBounded(std::span<const Stored> members, const JoinAxis& axis) {
  const std::vector<std::string> dimensions = DimensionsOf(first_.array.tensor);
  if (dimensions.empty() || dimensions.back().empty()) return absl::OkStatus();
  const std::string own_leaf = first_name_.name.substr(first_name_.name.rfind('/') + 1);
  for (const std::string& leaf : std::set<std::string>{dimensions.front(), axis.name, "time"}) {
    TS_ASSIGN_OR_RETURN(const auto neighbour, FindNeighbour(joins_, members, first_, leaf));
    if (!neighbour) continue;
    TS_ASSIGN_OR_RETURN(format::Meaning meaning, format::MeaningOf(neighbour->second.array.tensor));
    if (meaning.bounds != own_leaf) continue;
    bounded_ = neighbour->first;
    meaning_ = std::move(meaning);
  }
  return absl::OkStatus();
}

// What varies along the join's axis is no shared coordinate, and along a new axis a scalar may.
absl::Status Agreement::ReadCoordinates(std::span<const Stored> members) {
  const std::vector<std::string> dimensions = DimensionsOf(first_.array.tensor);
  std::set<std::string> joined(first_.joined_dimensions.begin(), first_.joined_dimensions.end());
  if (!is_new_axis_) joined.insert(dimensions[axis_]);
  joined.erase("");
  std::set<std::string> leaves(dimensions.begin(), dimensions.end());
  leaves.insert(meaning_.coordinates.begin(), meaning_.coordinates.end());
  for (const std::string& leaf : leaves) {
    if (joined.contains(leaf)) continue;
    TS_ASSIGN_OR_RETURN(auto neighbour, FindNeighbour(joins_, members, first_, leaf));
    if (!neighbour) continue;
    const std::vector<std::string> own = DimensionsOf(neighbour->second.array.tensor);
    if ((is_new_axis_ && own.empty()) ||
        std::ranges::any_of(own, [&](const std::string& name) { return joined.contains(name); }))
      continue;
    auto coordinate = SharedCoordinate::Read(neighbour->first, neighbour->second, joins_.caches());
    TS_RETURN_IF_ERROR(WithContext(
        coordinate.status(),
        absl::StrFormat("the coordinate %s of %s", Quote(leaf), Quote(first_name_.name))));
    coordinates_.push_back(*std::move(coordinate));
  }
  return absl::OkStatus();
}

absl::StatusOr<Contribution> Agreement::Check(const Stored& member) const {
  const auto found = joins_.FindMember(member, /*may_lack=*/false);
  absl::StatusOr<Contribution> contribution =
      found.ok() ? Compare(member, **found) : found.status();
  if (contribution.ok()) return contribution;
  return WithContext(contribution.status(),
                     DetailsOf(contribution.status()).reason == ErrorReason::kMembersDiffer
                         ? absl::StrFormat("%s and %s cannot be joined", Quote(first_name_.name),
                                           Quote(member.name))
                         : DescribeMember(member));
}

absl::Status Agreement::CheckLayout(const format::StoredTensor& tensor) const {
  const TensorSpec& first = first_.array.tensor.layout.spec;
  const TensorSpec& spec = tensor.layout.spec;
  if (spec.type() != first.type())
    return Error(ErrorReason::kMembersDiffer, "their types are %s and %s", first.TypeName(),
                 spec.TypeName());
  const std::vector<std::string> first_names = DimensionsOf(first_.array.tensor);
  const std::vector<std::string> names = DimensionsOf(tensor);
  const auto may_be_same = [](const std::string& a, const std::string& b) {
    return a.empty() || b.empty() || a == b;
  };
  if (spec.rank() == first.rank() && !std::ranges::equal(first_names, names, may_be_same)) {
    return Error(ErrorReason::kMembersDiffer, "their dimensions are %s and %s",
                 SpellDimensions(first_names), SpellDimensions(names));
  }
  Shape shape = spec.shape();
  if (!is_new_axis_ && spec.rank() == first.rank()) shape[axis_] = first.shape()[axis_];
  if (shape == first.shape()) return absl::OkStatus();
  return Error(ErrorReason::kMembersDiffer, "their shapes are %s and %s, %s",
               FormatShape(first.shape()), FormatShape(spec.shape()),
               is_new_axis_ ? "and only equal shapes are stacked"
                            : absl::StrFormat("and may differ only along axis %d", axis_));
}

absl::StatusOr<FoundTensor> Agreement::FindBeside(const Neighbour& place, const Stored& member,
                                                  const FoundTensor& found,
                                                  Contribution& contribution) const {
  if (auto at_hand = found.NeighbourAtHand(place.levels_up, place.leaf)) return *std::move(at_hand);
  TS_ASSIGN_OR_RETURN(auto neighbour,
                      joins_.FindMember(place.NameBeside(member, found), /*may_lack=*/true));
  if (!neighbour)
    return Error(ErrorReason::kMembersDiffer, "only the first has the coordinate %s",
                 Quote(place.leaf));
  contribution.has_coordinates_elsewhere |=
      neighbour->array.version != member.version &&
      !neighbour->array.version.starts_with(member.version + '.');
  contribution.has_coordinates_elsewhere |= neighbour->array.folder != nullptr;
  return *std::move(neighbour);
}

absl::StatusOr<Contribution> Agreement::Compare(const Stored& member,
                                                const FoundTensor& found) const {
  const format::StoredTensor& tensor = found.array.tensor;
  const TensorSpec& spec = tensor.layout.spec;
  TS_RETURN_IF_ERROR(CheckLayout(tensor));
  Contribution contribution{is_new_axis_ ? 1 : spec.shape()[axis_], spec.text_length()};
  TS_ASSIGN_OR_RETURN(contribution.decoding, format::DecodingOf(tensor));
  TS_ASSIGN_OR_RETURN(format::Meaning meaning, format::MeaningOf(tensor));
  if (bounded_ && meaning.units.empty()) {
    TS_ASSIGN_OR_RETURN(const FoundTensor bounded,
                        FindBeside(*bounded_, member, found, contribution));
    TS_ASSIGN_OR_RETURN(meaning, format::MeaningOf(bounded.array.tensor));
  }
  TS_ASSIGN_OR_RETURN(const std::optional<Recount> recount, RecountInto(meaning_, meaning));
  if (recount) {
    if (!IsReal(spec.type()))
      return Error(ErrorReason::kMembersDiffer, "their units are %s and %s", Quote(meaning_.units),
                   Quote(meaning.units));
    if (!contribution.decoding) contribution.decoding = {spec.type(), spec.type()};
    contribution.decoding->recount = recount;
  }
  for (const SharedCoordinate& coordinate : coordinates_) {
    TS_ASSIGN_OR_RETURN(const FoundTensor own,
                        FindBeside(coordinate.place(), member, found, contribution));
    TS_RETURN_IF_ERROR(coordinate.CheckEqual(own));
  }
  TS_ASSIGN_OR_RETURN(const SourcePointer source,
                      Source::Open(found.array, absl::InfinitePast(), &joins_.caches()));
  contribution.needs = source->needs();
  return contribution;
}

}  // namespace tensorslice::server
