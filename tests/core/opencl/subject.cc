// Runs the conformance cases from host memory and within the device, on both rigs.
#include "core/backend/harness.h"
#include "rig.h"
#include "support/status.h"

namespace tensorslice::test {

testing::AssertionResult Yields(const Plan& plan, const Bytes& source, ElementRange range,
                                std::span<const std::byte> expected, Random& random) {
  for (const Rig* rig : {&Rig::Native(), &Rig::PlainGpu()}) {
    const char* const name = rig == &Rig::Native() ? "" : " as a plain GPU";
    const Place place = random.OneOf({Place::kFirst, Place::kLast, Place::kMisaligned});
    auto result = YieldsAt(place, *rig->backend, plan, source, range, expected, random);
    if (!result) return result << name;

    if (range.size() < plan.result().element_count()) continue;
    if (rig->Run(Must(rig->kernels.Configure(plan)), source) !=
        Bytes(expected.begin(), expected.end())) {
      return testing::AssertionFailure()
             << plan.ToString() << " is wrong within the device" << name;
    }
  }
  return testing::AssertionSuccess();
}

const Backend& SplittingBackend() { return *Rig::PlainGpu().backend; }

}  // namespace tensorslice::test
