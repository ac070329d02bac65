// The names that joins have: those that the operator has declared, and those that a call defines
// for itself. docs/joins.md has the rules.
//
// glob.h finds the names that could be members, members.h opens them and gives them a version, and
// agreement.h and coordinates.h check that they fit together. concatenation.h makes the array.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "catalog/catalog.h"

namespace tensorslice::server {

struct NamedJoin {
  // Reads "NAME=GLOB:AXIS".
  static absl::StatusOr<NamedJoin> Parse(const std::string& text);

  std::string name;
  Concat definition;
};

// The operator's mounts.
struct Catalogs {
  std::function<const Catalog&(std::string_view name)> of;
  std::vector<std::string> mount_names;
};

// Thread-safe. Calls that take `waiters` may block, and share their look-ups among those. A join
// hides whatever a mount has under its name.
class Joins {
 public:
  // `caches` must outlive this object, and this object the arrays that it gives.
  Joins(Catalogs catalogs, const std::vector<NamedJoin>& named, Caches& caches);

  // Returns the join that has the tensor's name, or null if it is a mount's.
  const Concat* DefinitionOf(const Stored& tensor) const;

  // For these two, DefinitionOf must have a join.
  absl::StatusOr<FoundTensor> Find(const Stored& tensor, const Workers& waiters) const;
  absl::StatusOr<format::Labels> LabelsOfGroup(const Stored& group, const Workers& waiters) const;

  // Lists the query's own join.
  absl::StatusOr<Listing> List(const ListQuery& query, Skipped skipped,
                               const Workers& waiters) const;

  // Returns a page of the mounts with the declared joins in their places.
  absl::StatusOr<Listing> AddDeclared(Listing page, const ListQuery& query, Skipped skipped,
                                      const Workers& waiters) const;

  // Returns the start of every name that the join's members can have.
  static std::string_view PrefixOfMembers(const Concat& join);

  // Returns the declared joins whose names a listing of `prefix` may have.
  std::vector<const Concat*> DeclaredAround(std::string_view prefix) const;

  // Does what Catalog::FindClosed does, for the name of a mount or of a join.
  absl::StatusOr<std::optional<FoundTensor>> FindMember(const Stored& member, bool may_lack,
                                                        const Workers& waiters = Workers()) const;

  const Catalogs& catalogs() const { return catalogs_; }
  Caches& caches() const { return caches_; }

 private:
  class Visit;

  const Catalogs catalogs_;
  std::map<std::string, Concat, std::less<>> declared_;
  Caches& caches_;
};

}  // namespace tensorslice::server
