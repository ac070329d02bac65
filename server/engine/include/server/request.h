// Takes one batch from its sources to its last byte, and knows no transport:
//
//   open -> plan -> (take inputs, or a destination) -> admit -> compute and deliver -> end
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
  kDescribe,  // The request ends after planning, with an empty message.
  kCollect,   // The sink keeps all messages until the end.
  kStream,    // The sink lets go of each message before it asks for the next.
  kExchange,  // The same, after it has supplied the bytes of the sources that are only a spec.
  kPlace,     // The sink may name memory for the whole output. Otherwise it is a kStream.
};

class Request final : private StepChain {
 public:
  class Sink : public ResultSink {
   public:
    // Called before any result is computed, and an error ends the request. `manifest` lasts
    // as long as the request.
    virtual absl::Status OnPlanned(const Manifest& manifest) = 0;

    // An exchange now waits for Append and EndInputs, and runs no task. If the inputs will not
    // come, it may simply be destroyed.
    virtual void OnReadyForInputs() {}

    // The request now waits in the same way for Place.
    virtual void OnReadyToPlace(int64_t /*bytes*/) {}

   protected:
    ~Sink() = default;
  };

  // `sink` must outlive the request. Once it has started, the request must last until its OnEnd.
  Request(CallContext call, Goal goal, Sink& sink)
      : StepChain(std::move(call)), goal_(goal), sink_(sink) {}

  // Call it once, on a thread that may spend time in proportion to the batch. `owner` keeps the
  // bytes of its inline sources alive. Only the `wanted` bytes of the output are made.
  void Start(Batch batch, std::shared_ptr<const void> owner, OutputRange wanted = {});

  // Writes the output to `destination`, which has its size, and then ends with an empty message.
  // With no destination, the output is streamed.
  void Place(std::span<std::byte> destination);

  // Call these two on a thread for Work::kWrite. After an error from Append, destroy the request.
  absl::Status Append(std::span<const std::byte> bytes) { return inputs_->Append(bytes); }
  void EndInputs();

  // Answers the sink's OnMessage. `ok` is false if the receiver has gone.
  void OnDelivered(bool ok) { results_->OnDelivered(ok); }

 private:
  absl::Status PlanOver(const Sources& sources, Work work);
  absl::Status CheckRunnable() const;
  absl::Status PrepareForInputs();
  ReadCost CostOfWrite() const;
  Demand DemandOfResults() const;
  bool IsOneSlot() const;
  int64_t SlotCount() const;
  int64_t TaskCount() const;
  void CutIntoBands();
  absl::Status AdmitResults();
  absl::Status StartResults();
  void Fail(const absl::Status& error) override { sink_.OnEnd(error); }

  const Goal goal_;
  Sink& sink_;
  Batch batch_;
  std::shared_ptr<const void> owner_;
  OutputRange wanted_;
  std::optional<Job> job_;
  ReadCost cost_;  // Of one write of the job.
  std::span<std::byte> destination_;
  std::optional<Inputs> inputs_;
  std::optional<Bands> bands_;
  std::optional<ResultStream> results_;
};

}  // namespace tensorslice::server
