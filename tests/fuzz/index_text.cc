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

// Tables, cuts and kernels all differ between the two orders of a source, and the results must not.
void CheckChain(std::string_view text) {
  const absl::StatusOr<Steps> steps = ParseSteps(text);
  if (!steps.ok()) return RequireClearError(steps.status());
  static const Layout by_rows{*TensorSpec::Make(DataType::kInt16, {4, 1, 11, 3})};
  static const Layout by_columns{by_rows.spec, AxisOrder::kColumnMajor};
  static const test::Bytes columns = test::Random(1).Noise(by_rows.spec.byte_count());
  static const test::Bytes rows = test::ModelSlice({by_columns, {}}, columns).bytes;
  std::vector<test::Bytes> results;
  for (const auto& [layout, source] : {std::tie(by_rows, rows), std::tie(by_columns, columns)}) {
    const absl::StatusOr<Plan> plan = Plan::FromSteps(*steps, layout, ReserveLittle);
    if (!plan.ok()) return RequireClearError(plan.status());
    const int64_t count = std::min<int64_t>(plan->result().element_count(), 5000);
    auto& result = results.emplace_back(count * ByteWidth(plan->result().type()),
                                        static_cast<std::byte>(results.size()));
    const int64_t end = plan->result().element_count();
    Require(plan->Run(CpuBackend(), source, {end - count, end}, result).ok(), "a view runs");
  }
  Require(results[0] == results[1], "a view does not depend on its source's order");
}

void CheckIndexText(std::string_view text) {
  CheckChain(text);
  const absl::StatusOr<Index> index = ParseIndex(text);
  if (!index.ok()) return RequireClearError(index.status());
  const auto is_list = [](const IndexTerm& term) {
    return std::holds_alternative<IndexList>(term);
  };
  if (std::ranges::count_if(*index, is_list) > 1) return;  // The model knows only one list.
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
  std::vector<std::string> seeds = {
      "[1:3, ::-1, None, ..., [2, 0,]]",
      "(Ellipsis, np.newaxis)",
      "-1_000 : +9223372036854775808 : numpy.newaxis, newaxis",
      "[(slice(np.int64(1), None, 2), array([0], dtype=int8))]",
      "np.s_[(1, 2), (0)]",
      "[1:, :, [[0], [4]], [True, False, True]].T.reshape(2, -1)[::-1]",
      ".pad(((1, 0), (2, 2), (0, 9), (1, 1)), mode='reflect')",
      ".transpose(2, 0, -1, 1).astype('bfloat16')",
      ".vindex[[0, 1], ..., [2]].pad(2, constant_values=(-1.5, np.nan)).oindex[[5, 0], 1::2]",
      ".windows([1, 2], 2).lazy[True]"};
  for (test::Random random(1); seeds.size() < 50;) {
    seeds.push_back(Print(test::RandomSlice(random, 256).index));
  }
  return seeds;
}

}  // namespace

Target IndexTarget() { return {"index", CheckIndexText, IndexSeeds}; }

}  // namespace tensorslice::fuzz
