// The arguments of `tensorslice load`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "arguments/parser.h"
#include "invocation.h"
#include "load/options.h"

namespace tensorslice::cli {

class LoadFlags {
 public:
  static const char* const kHelp;

  // Adds the flags to `syntax`. They are parsed into this object, which must outlive the parsing.
  void Declare(const Syntax& syntax);

  // Returns the command after parsing. Fails if the flags that were given do not go together.
  absl::StatusOr<LoadCommand> ToCommand() const;

 private:
  void DeclareWorkload(const Syntax& syntax);
  void DeclarePace(const Syntax& syntax);
  void DeclareChecksAndThresholds(const Syntax& syntax);
  absl::StatusOr<load::Mix> ChosenMix() const;
  absl::StatusOr<load::StoredRead::Part> ChosenPart() const;
  absl::StatusOr<load::Pace> ChosenPace() const;

  LoadCommand command_;  // Flags that depend on no other are parsed straight into this.
  std::optional<load::Mix> presets_;
  std::optional<load::Mix> mix_;
  std::optional<std::string> source_;
  std::optional<JoinAxis> concat_;
  std::optional<load::SpelledSteps> index_;
  std::optional<std::vector<int64_t>> window_;
  std::optional<int64_t> rows_;
  std::optional<double> skew_;
  std::shared_ptr<const IndexList> ids_;
  std::optional<int64_t> concurrency_;
  std::optional<double> rate_;
  std::optional<int64_t> max_in_flight_;
  bool poisson_ = false;
};

}  // namespace tensorslice::cli
