// An index's text: what parses must print and parse back, and select what the slow model selects.
#include "absl/strings/str_join.h"
#include "core/plan/slice_model.h"
#include "fuzz.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/plan.h"

namespace tensorslice::fuzz {
namespace {

std::string Print(const Index& index) {
  const auto bound = [](std::optional<int64_t> value) {
    return value ? std::to_string(*value) : "";
  };
  const Overloaded print_term{
      [](int64_t position) { return std::to_string(position); },
      [&](const Slice& slice) {
        return bound(slice.start) + ":" + bound(slice.stop) + ":" + bound(slice.step);
      },
      [](Ellipsis) { return std::string("..."); }, [](NewAxis) { return std::string("None"); },
      [](const IndexList& list) { return "[" + absl::StrJoin(list, ",") + "]"; }};
  std::string text;
  for (const IndexTerm& term : index) text += std::visit(print_term, term) + ",";
  return text;
}

void CheckIndexText(std::string_view text) {
  const absl::StatusOr<Index> index = ParseIndex(text);
  if (!index.ok()) return RequireClearError(index.status());
  const absl::StatusOr<Index> again = ParseIndex(Print(*index));
  Require(again.ok() && *again == *index, "the index survives printing");

  static const Layout layout{*TensorSpec::Make(DataType::kInt16, {4, 1, 11, 3})};
  static const test::Bytes source = test::Random(1).Noise(layout.spec.byte_count());
  const absl::StatusOr<Plan> plan = Plan::Make(*index, layout);
  if (!plan.ok()) return RequireClearError(plan.status());
  test::Bytes result(plan->result().byte_count());
  Require(plan->Run(CpuBackend(), source, result).ok(), "a plan runs");
  const test::ModelResult model = test::ModelSlice({layout, *index}, source);
  Require(plan->result().shape() == model.shape && result == model.bytes, "the model agrees");
}

std::vector<std::string> IndexSeeds() {
  std::vector<std::string> seeds = {"[1:3, ::-1, None, ..., [2, 0,]]", "(Ellipsis, np.newaxis)",
                                    "-1_000 : +9223372036854775808 : numpy.newaxis, newaxis",
                                    "[(slice(np.int64(1), None, 2), array([0], dtype=int8))]",
                                    "np.s_[(1, 2), (0)]"};
  for (test::Random random(1); seeds.size() < 50;) {
    seeds.push_back(Print(test::RandomSlice(random, 256).index));
  }
  return seeds;
}

}  // namespace

Target IndexTarget() { return {"index", CheckIndexText, IndexSeeds}; }

}  // namespace tensorslice::fuzz
