// tensorslice behind a C interface, for native.py. Functions that make a plan return null on an
// error, after printing it.
#include <chrono>
#include <iostream>

#include "tensorslice/cpu_backend.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/plan.h"

namespace tensorslice {
namespace {

struct SliceArguments {
  const char* type;
  const int64_t* shape;
  int64_t rank;
  int64_t column_major;
  const char* index;
};

struct SliceRequest {
  Steps steps;
  Layout layout;

  // A chain that decodes has the packing of summaries.py.
  absl::StatusOr<Plan> MakePlan() const {
    if (!Decodes(steps)) return Plan::FromSteps(steps, layout);
    const Decoding packing{layout.spec.type(), DataType::kFloat32, {0x8001}, 0.01, 270};
    return Plan::Make(Index(), steps, layout, layout.ByteStrides(), ReserveFreely,
                      std::make_shared<const Decoding>(packing));
  }
};

absl::StatusOr<SliceRequest> Parse(const SliceArguments& arguments) {
  TS_ASSIGN_OR_RETURN(const DataType type, ParseDataType(arguments.type));
  TS_ASSIGN_OR_RETURN(const TensorSpec spec,
                      TensorSpec::Make(type, {arguments.shape, arguments.shape + arguments.rank}));
  TS_ASSIGN_OR_RETURN(Steps steps, ParseSteps(arguments.index));
  const auto order = arguments.column_major != 0 ? AxisOrder::kColumnMajor : AxisOrder::kRowMajor;
  return SliceRequest{std::move(steps), {spec, order}};
}

Plan* Release(absl::StatusOr<Plan> plan) {
  if (plan.ok()) return new Plan(*std::move(plan));
  std::cerr << plan.status() << '\n';
  return nullptr;
}

}  // namespace

extern "C" {

Plan* PlanSlice(const SliceArguments* arguments) {
  const absl::StatusOr<SliceRequest> request = Parse(*arguments);
  return Release(request.ok() ? request->MakePlan() : request.status());
}

Plan* PlanRange(const char* type_name, double start, double limit, double delta) {
  const absl::StatusOr<DataType> type = ParseDataType(type_name);
  return Release(type.ok() ? Plan::Make(Range{start, limit, delta, *type}) : type.status());
}

void FreePlan(Plan* plan) { delete plan; }

bool RunPlan(const Plan* plan, const std::byte* source, size_t source_bytes, std::byte* out,
             size_t out_bytes) {
  return plan->Run(CpuBackend(), {source, source_bytes}, {out, out_bytes}).ok();
}

// The mean time to resolve and plan a slice, and to destroy the plan. Negative on an error.
double PlanningSeconds(const SliceArguments* arguments, int64_t repeats) {
  const absl::StatusOr<SliceRequest> request = Parse(*arguments);
  if (!request.ok()) return -1;
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < repeats; ++i) {
    if (!request->MakePlan().ok()) return -1;
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(repeats);
}

const char* DescribeBackend() {
  static const std::string kDescription = CpuBackend().Describe();
  return kDescription.c_str();
}

}  // extern "C"
}  // namespace tensorslice
