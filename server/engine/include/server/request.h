// Takes one batch from its sources to its last byte, and knows no transport:
//
//   open -> plan -> (take inputs) -> admit -> compute and deliver -> end
//
// A transport decodes the batch, calls Start, and converts what its sink is told. To cancel, it
// requests the call's stop. The sink's OnEnd then comes once the running steps have noticed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "server/inputs.h"
#include "server/job.h"
#include "server/result_stream.h"
#include "server/step_chain.h"

namespace tensorslice::server {

// What a request is for.
enum class Goal : uint8_t {
  kDescribe,  // It ends after planning, with an empty chunk.
  kCollect,   // The sink keeps all chunks until the end.
  kStream,    // The sink lets go of each chunk before it asks for the next.
  kExchange,  // The same, after it has supplied the bytes of the sources that are only a spec.
};

class Request final : private StepChain {
 public:
  class Sink : public ResultSink {
   public:
    // It is called before any result is computed, and an error ends the request. `manifest` lasts
    // as long as the request.
    virtual absl::Status OnPlanned(const Manifest& manifest) = 0;

    // An exchange now waits for Append and EndInputs, and runs no task. If the inputs will not
    // come, it may simply be destroyed.
    virtual void OnReadyForInputs() {}

   protected:
    ~Sink() = default;
  };

  // `sink` must outlive the request. Once it has started, the request must last until its OnEnd.
  Request(CallContext call, Goal goal, Sink& sink)
      : StepChain(std::move(call)), goal_(goal), sink_(sink) {}

  // Call it once, on a thread that may spend time in proportion to the batch. `owner` keeps the
  // bytes of its inline sources alive. The output starts at byte `offset`.
  void Start(Batch batch, std::shared_ptr<const void> owner, int64_t offset = 0);

  // Call these two on a thread for Work::kWrite. After an error from Append, destroy the request.
  absl::Status Append(std::span<const std::byte> bytes) { return inputs_->Append(bytes); }
  void EndInputs();

  // Answers the sink's OnChunk. `ok` is false if the receiver has gone.
  void OnDelivered(bool ok) { results_->OnDelivered(ok); }

 private:
  absl::Status OpenAndPlan();
  absl::Status CheckRunnable() const;
  absl::Status PrepareForInputs();
  Demand DemandOfResults() const;
  absl::Status StartResults(Work work);
  void Fail(const absl::Status& error) override { sink_.OnEnd(error); }

  const Goal goal_;
  Sink& sink_;
  Batch batch_;
  std::shared_ptr<const void> owner_;
  int64_t offset_ = 0;
  std::optional<Job> job_;
  std::optional<Inputs> inputs_;
  std::optional<ResultStream> results_;
};

}  // namespace tensorslice::server
