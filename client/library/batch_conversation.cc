#include "batch_conversation.h"

#include <algorithm>
#include <cassert>

#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/convert.h"
#include "wire/message.h"

namespace tensorslice::client {
namespace {

// Above these, copies through the generated code cost more than a streaming call does.
constexpr int64_t kMaxInlineBytes = int64_t{1} << 20U;
constexpr int64_t kMaxRunBytes = int64_t{64} << 10U;
constexpr size_t kMaxRunOperations = 16;

constexpr Method kRun{"/tensorslice.v1.ComputeService/Run"};
constexpr Method kStream{.path = "/tensorslice.v1.ComputeService/Stream", .is_unary = false};
constexpr Method kExchange{.path = "/tensorslice.v1.ComputeService/Exchange", .is_unary = false};

// A table of more entries than this means a result too large for Run, so planning need not go on.
absl::Status AllowSmallTables(int64_t bytes) {
  return bytes / int64_t{sizeof(int64_t)} <= kMaxRunBytes ? absl::OkStatus()
                                                          : absl::CancelledError();
}

// Returns the size of the operation's result. Returns no value if only the server can tell, if the
// operation is invalid, or if finding out would take long.
std::optional<int64_t> ResultBytes(const Operation& operation, const Batch& batch) {
  if (const auto* range = std::get_if<Range>(&operation.kind)) {
    const absl::StatusOr<TensorSpec> result = Validate(*range);
    return result.ok() ? std::optional(result->byte_count()) : std::nullopt;
  }
  if (operation.source < 0 || operation.source >= std::ssize(batch.sources)) return std::nullopt;
  const auto* source = std::get_if<TensorView>(&batch.sources[operation.source]);
  if (source == nullptr) return std::nullopt;
  View view{.result = source->spec()};
  const absl::Status status = view.Build(std::get<SliceOperation>(operation.kind), operation.steps,
                                         source->layout().ByteStrides(), AllowSmallTables);
  return status.ok() ? std::optional(view.result.byte_count()) : std::nullopt;
}

// Returns the stored tensor that `operation` reads, or null if it reads none.
const Stored* StoredSourceOf(const Operation& operation, const Batch& batch) {
  if (std::holds_alternative<Range>(operation.kind) || operation.source < 0 ||
      operation.source >= std::ssize(batch.sources)) {
    return nullptr;
  }
  return std::get_if<Stored>(&batch.sources[operation.source]);
}

template <typename Request>
grpc::ByteBuffer RequestFor(v1::Batch batch, Request request = {}) {
  *request.mutable_batch() = std::move(batch);
  return wire::Serialize(request);
}

absl::Status InconsistentReply(std::string_view what) {
  return Error(ErrorReason::kMalformedMessage, "the server's reply is inconsistent: %s", what);
}

}  // namespace

absl::Status BatchConversation::Begin() {
  progress_.sent = 0;
  arriving_manifest_ = {};
  has_whole_manifest_ = false;
  next_offset_ = 0;
  for (int64_t i = 0; i < std::ssize(batch_->sources); ++i) {
    if (!std::holds_alternative<TensorSpec>(batch_->sources[i])) continue;
    return BlameSource(Error(ErrorReason::kMalformedMessage,
                             "a source with a spec and no bytes is only for Validate"),
                       i, std::ssize(batch_->sources));
  }
  TS_RETURN_IF_ERROR(CopySourcesThatTheSinkOverwrites());
  std::vector<TensorView> streamed;
  const auto send_inline = [&](const TensorView& view) {
    const bool fits = view.spec().byte_count() <= kMaxInlineBytes - progress_.sent;
    if (fits) {
      progress_.sent += view.spec().byte_count();
    } else {
      streamed.push_back(view);
    }
    return fits;
  };
  TS_ASSIGN_OR_RETURN(v1::Batch batch, wire::ToProto(*batch_, send_inline));
  if (manifest_) PinVersions(batch);

  const bool uses_run = ShouldUseRun();
  if (!streamed.empty()) end_.reset();
  if (!streamed.empty()) {
    SetRequests(kExchange, RequestFor<v1::ExchangeRequest>(std::move(batch)), std::move(streamed));
  } else if (uses_run) {
    SetRequests(kRun, RequestFor<v1::RunRequest>(std::move(batch)));
  } else {
    v1::StreamRequest request;
    request.set_offset(next_offset_ = progress_.received);
    request.set_end(end_.value_or(0));
    SetRequests(kStream, RequestFor(std::move(batch), std::move(request)));
  }
  return absl::OkStatus();
}

// A later attempt must send the same bytes as the first, so a source that results would overwrite
// is replaced with a copy.
absl::Status BatchConversation::CopySourcesThatTheSinkOverwrites() {
  for (size_t i = 0; i < batch_->sources.size(); ++i) {
    const auto* view = std::get_if<TensorView>(&batch_->sources[i]);
    if (view == nullptr || !sink_.Overwrites(view->bytes())) continue;
    TS_ASSIGN_OR_RETURN(Buffer copy, Buffer::Allocate(std::ssize(view->bytes())));
    CopyBytes(view->bytes(), copy.bytes().data());
    if (!protected_batch_) batch_ = &protected_batch_.emplace(*batch_);
    TS_ASSIGN_OR_RETURN(protected_batch_->sources[i],
                        TensorView::Make(view->layout(), copy.bytes()));
    source_copies_.push_back(std::move(copy));
  }
  return absl::OkStatus();
}

bool BatchConversation::ShouldUseRun() const {
  if (state_.servers.is_local()) return false;  // There a stream costs no more.
  if (manifest_ || too_large_for_run_ || batch_->operations.size() > kMaxRunOperations)
    return false;
  int64_t room = kMaxRunBytes;
  return std::ranges::all_of(batch_->operations, [&](const Operation& operation) {
    // Only a stream tells how far a summary is.
    if (const Stored* stored = StoredSourceOf(operation, *batch_))
      return !Summarizes(operation.steps) && state_.sizes.ExpectsSmall(stored->name);
    const std::optional<int64_t> bytes = ResultBytes(operation, *batch_);
    return bytes && (room -= *bytes) >= 0;
  });
}

bool BatchConversation::AdaptToError(const absl::Status& error) {
  if (!is_unary() || DetailsOf(error).reason != ErrorReason::kResultTooLarge) return false;
  too_large_for_run_ = true;
  return true;
}

std::unique_ptr<BatchConversation> BatchConversation::Stripe(int lane, int64_t begin,
                                                             int64_t end) const {
  auto stripe = std::make_unique<BatchConversation>(state_, *batch_, sink_);
  stripe->lane_ = lane;
  stripe->end_ = end;
  stripe->manifest_ = manifest_;
  stripe->progress_ = {.received = begin, .to_receive = progress_.to_receive};
  stripe->result_offset_ = begin;
  return stripe;
}

void BatchConversation::RememberSize(bool is_small) {
  if (batch_->operations.size() > kMaxRunOperations) return;
  for (const BatchSource& source : batch_->sources) {
    if (const auto* stored = std::get_if<Stored>(&source))
      state_.sizes.Note(stored->name, is_small);
  }
}

void BatchConversation::PinVersions(v1::Batch& batch) const {
  assert(manifest_.has_value() && std::ssize(manifest_->source_versions) == batch.sources_size());
  auto version = manifest_->source_versions.begin();
  for (v1::Source& source : *batch.mutable_sources()) {
    if (source.has_stored()) source.mutable_stored()->set_version(*version);
    ++version;
  }
}

absl::Status BatchConversation::OnReply(const grpc::ByteBuffer& reply) {
  return is_unary() ? OnRunReply(reply) : OnStreamReply(reply);
}

absl::Status BatchConversation::OnRunReply(const grpc::ByteBuffer& reply) {
  v1::RunResponse response;
  TS_RETURN_IF_ERROR(wire::ParseMessage(reply, response));
  arriving_manifest_.source_versions.assign(response.source_versions().begin(),
                                            response.source_versions().end());
  std::vector<wire::ByteCursor::Piece> pieces;
  for (const v1::Tensor& result : response.results()) {
    TS_ASSIGN_OR_RETURN(const TensorView view, wire::FromProto(result));
    arriving_manifest_.results.push_back(view.spec());
    pieces.push_back(view.bytes());
  }
  if (has_whole_manifest_ || !HasWholeManifest())
    return InconsistentReply("it does not match the batch");
  TS_RETURN_IF_ERROR(OnWholeManifest());
  return Deliver(wire::ByteCursor(pieces));
}

absl::Status BatchConversation::OnStreamReply(const grpc::ByteBuffer& reply) {
  const wire::ReceivedBytes received(reply);
  TS_ASSIGN_OR_RETURN(wire::StreamReply message, wire::DecodeStreamReply(received.cursor()));
  if (message.manifest && !has_whole_manifest_) {
    TS_RETURN_IF_ERROR(wire::AppendPart(*message.manifest, arriving_manifest_));
    if (HasWholeManifest()) TS_RETURN_IF_ERROR(OnWholeManifest());
  }
  if (message.progress) {
    progress_.summarized = message.progress->done();
    progress_.to_summarize = message.progress->total();
  }
  if (message.data.empty()) return absl::OkStatus();
  if (!has_whole_manifest_ || message.offset != next_offset_) {
    return InconsistentReply("a chunk is out of order");
  }
  next_offset_ += message.data.size();
  // Skip what the sink has seen in an earlier attempt.
  message.data.Take(std::min(progress_.received - message.offset, message.data.size()));
  return Deliver(message.data);
}

absl::Status BatchConversation::OnPlaced(std::span<const std::byte> memory) {
  if (!has_whole_manifest_ || progress_.received != 0 || progress_.to_receive > std::ssize(memory))
    return InconsistentReply("its results are not where it says");
  return Deliver(wire::ByteCursor(memory.first(progress_.to_receive)));
}

bool BatchConversation::HasWholeManifest() const {
  return arriving_manifest_.results.size() == batch_->operations.size() &&
         arriving_manifest_.source_versions.size() == batch_->sources.size();
}

absl::Status BatchConversation::OnWholeManifest() {
  has_whole_manifest_ = true;
  if (manifest_) {
    return arriving_manifest_ == *manifest_ ? absl::OkStatus()
                                            : InconsistentReply("it changed on resuming");
  }
  TS_ASSIGN_OR_RETURN(progress_.to_receive, arriving_manifest_.ByteCount());
  RememberSize(progress_.to_receive <= kMaxRunBytes);
  manifest_ = std::move(arriving_manifest_);
  return sink_.Open(*manifest_);
}

absl::Status BatchConversation::Deliver(wire::ByteCursor bytes) {
  assert(manifest_.has_value());
  if (bytes.size() > progress_.to_receive - progress_.received) {
    return InconsistentReply("it has more bytes than its results take");
  }
  while (!bytes.empty()) {
    const int64_t left = manifest_->results[result_].byte_count() - result_offset_;
    if (left <= 0) {
      ++result_;
      result_offset_ = -left;
      continue;
    }
    const int64_t size = std::min({left, bytes.size(), wire::kMaxReplyBytes});
    TS_RETURN_IF_ERROR(sink_.Take(result_, result_offset_, bytes.Take(size)));
    result_offset_ += size;
    progress_.received += size;
  }
  return absl::OkStatus();
}

absl::Status BatchConversation::End() {
  if (has_whole_manifest_ && progress_.received >= EndOffset()) return absl::OkStatus();
  return InconsistentReply("it ended early");
}

}  // namespace tensorslice::client
