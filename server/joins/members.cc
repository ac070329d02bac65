#include "members.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "budget/stop_scope.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr char kAfterCount = '+';  // No other version has this character.

struct FoundMember {
  size_t position = 0;  // Among the candidates.
  uint64_t hash = 0;
  absl::Time arrived_at;
};

// Sums of FNV hashes of texts that differ in a digit or two would often be equal, so it is hashed
// twice.
uint64_t HashOf(const std::string& facts) {
  const std::string once = Digest(std::as_bytes(std::span(facts)));
  return std::stoull(Digest(std::as_bytes(std::span(once))), nullptr, 16);
}

uint64_t SumOf(std::span<const FoundMember> members) {
  return std::accumulate(members.begin(), members.end(), uint64_t{0},
                         [](uint64_t sum, const FoundMember& member) { return sum + member.hash; });
}

std::string VersionOf(size_t count, uint64_t sum, const JoinAxis& axis) {
  return absl::StrFormat(
      "%d%c%016x", count, kAfterCount,
      sum + HashOf(absl::StrCat(axis.position, " ", axis.is_new ? "new " : "old ", axis.name)));
}

// Leaves only the members of `version`, and returns whether those were all there. Files that have
// come since lie at the ends, or else are the newest.
bool KeepThoseOf(std::string_view version, const JoinAxis& axis,
                 std::vector<FoundMember>& members) {
  size_t count = 0;
  if (!absl::SimpleAtoi(std::string(version.substr(0, version.find(kAfterCount))), &count) ||
      count == 0 || count > members.size())
    return false;
  uint64_t sum = SumOf(std::span(members).first(count));
  size_t first = 0;
  for (; first + count < members.size() && VersionOf(count, sum, axis) != version; ++first)
    sum += members[first + count].hash - members[first].hash;
  if (VersionOf(count, sum, axis) == version) {
    members.erase(members.begin(), members.begin() + static_cast<int64_t>(first));
  } else {
    std::ranges::sort(members, {}, [](const FoundMember& member) {
      return std::pair(member.arrived_at, member.position);
    });
  }
  members.resize(count);
  std::ranges::sort(members, {}, &FoundMember::position);
  return VersionOf(count, SumOf(members), axis) == version;
}

// A name that is missing is no match, unless it differs from a member's only in its numbers. The
// members are those that have a version.
absl::Status CheckNoGap(const Joins& joins, std::span<const Stored> names) {
  std::set<std::string> series;
  for (const Stored& name : names) {
    if (!name.version.empty()) series.insert(SeriesOf(name.name));
  }
  for (const Stored& name : names) {
    if (!name.version.empty() || !series.contains(SeriesOf(name.name))) continue;
    TS_RETURN_IF_ERROR(
        WithContext(joins.FindMember(name, /*may_lack=*/false).status(), DescribeMember(name)));
  }
  return absl::OkStatus();
}

}  // namespace

bool IsVersionOfJoin(std::string_view version) {
  return version.find(kAfterCount) != std::string_view::npos;
}

std::string DescribeMember(const Stored& member) { return "the member " + Quote(member.name); }

int64_t MemoryBytesOf(std::span<const Stored> members) {
  constexpr size_t kBytesOfAVersion = 48;
  int64_t bytes = 0;
  for (const Stored& member : members) {
    bytes += static_cast<int64_t>(sizeof(Stored) + member.name.size() + kBytesOfAVersion);
    if (member.join) bytes += MemoryBytesOf(member.join->members);
  }
  return bytes;
}

absl::Status ForEachMember(const Workers& waiters, size_t count,
                           absl::FunctionRef<absl::Status(size_t)> work) {
  Mutex mutex;
  std::vector<size_t> put_off;
  const auto try_once = [&](int64_t i) {
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    absl::Status status = work(i);
    if (DetailsOf(status).reason != ErrorReason::kOverloaded || waiters.size() == 1) return status;
    const MutexLock lock(mutex);
    put_off.push_back(i);
    return absl::OkStatus();
  };
  TS_RETURN_IF_ERROR(waiters.ForEach(static_cast<int64_t>(count), try_once));
  std::ranges::sort(put_off);
  for (const size_t i : put_off) TS_RETURN_IF_ERROR(work(i));
  return absl::OkStatus();
}

absl::StatusOr<Members> FindMembers(const Joins& joins, Candidates candidates, const JoinAxis& axis,
                                    std::string_view version, const Workers& waiters) {
  std::vector<Stored>& names = candidates.names;
  const bool may_pass_over = !version.empty() && !candidates.are_listed;
  std::vector<std::optional<FoundMember>> outcomes(names.size());
  TS_RETURN_IF_ERROR(ForEachMember(waiters, names.size(), [&](size_t i) {
    Stored& name = names[i];
    const auto found = joins.FindMember(name, candidates.may_lack, waiters);
    if (!found.ok() && !(may_pass_over && IsLasting(found.status())))
      return WithContext(found.status(), DescribeMember(name));
    if (!found.ok() || !*found) return absl::OkStatus();
    const StoredArray& array = (*found)->array;
    name.version = array.version;
    outcomes[i] = {
        i, HashOf(absl::StrCat(candidates.are_listed ? i : 0, " ", name.version, " ", name.name)),
        array.file != nullptr ? array.file->description().arrived_at : absl::InfinitePast()};
    return absl::OkStatus();
  }));
  std::vector<FoundMember> found;
  for (const auto& outcome : outcomes) {
    if (outcome) found.push_back(*outcome);
  }
  if (version.empty() && found.size() < names.size()) TS_RETURN_IF_ERROR(CheckNoGap(joins, names));
  if (may_pass_over && !KeepThoseOf(version, axis, found)) found.clear();
  Members members{.version = VersionOf(found.size(), SumOf(found), axis)};
  if (!version.empty() && version != members.version) {
    return Error(ErrorReason::kVersionMismatch,
                 "a member of version %s has changed, is damaged or is gone", Quote(version));
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i].position != i) names[i] = std::move(names[found[i].position]);
  }
  names.resize(found.size());
  members.pinned = std::move(names);
  return members;
}

}  // namespace tensorslice::server
