// The client of a tensorslice server.
//
//   Client client("localhost:50051");
//   absl::StatusOr<Tensor> patch = client.Slice(Stored{"scans/a"}, "10:74, ::2, -1");
//
// The client picks the call that suits the sizes involved. Errors carry the details of
// tensorslice/error.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorslice/batch.h"
#include "tensorslice/catalog.h"
#include "tensorslice/error.h"

namespace tensorslice {
namespace client {
struct ClientState;
}

// Certificates and keys are given as PEM text, not as paths.
struct TlsOptions {
  std::string authority;    // What signed the server's certificate. If empty, the system's roots.
  std::string certificate;  // With `key`, for a server that asks for one.
  std::string key;
  std::string server_name;  // What the server's certificate must say, if not the address's host.
};

struct ClientOptions {
  // How long a call keeps trying, without making headway, after an overloaded server has refused it
  // or its connection has broken. A download resumes on the same versions of its sources or fails,
  // so it is never short or mixed. Zero reports every failure.
  absl::Duration resume_window = absl::Seconds(10);
  std::optional<TlsOptions> tls;
  std::string token;  // Without TLS, whoever sees the traffic can read it.

  // Run and RunInto share a read of over 4 MiB among this many connections, all pinned to the same
  // versions. That fills a link which is too fast or too long for one.
  static constexpr int kMaxStripes = 64;
  int stripes = 1;
};

// Bytes of tensor data moved so far. `to_receive` is 0 until the server has described the results.
struct Progress {
  int64_t sent = 0;
  int64_t to_send = 0;
  int64_t received = 0;
  int64_t to_receive = 0;

  // Elements of the input of summaries. Both are 0 until one has taken a quarter of a second.
  int64_t summarized = 0;
  int64_t to_summarize = 0;
};

struct CallOptions {
  // The call fails with DEADLINE_EXCEEDED after this long, counting every attempt.
  absl::Duration timeout = absl::InfiniteDuration();
  // A stop request ends the call with CANCELLED.
  std::stop_token stop;
  // If set, this is called before each message is sent and after each is received.
  std::function<void(const Progress&)> on_progress;
  // These two appear in the server's log.
  std::string request_id;
  std::string traceparent;
};

// Whole scalars of one result, aligned for their type: a long text may be cut between characters.
// The bytes last until the callback returns.
struct Chunk {
  int64_t result = 0;       // The operation's position in the batch.
  int64_t byte_offset = 0;  // Within that result.
  std::span<const std::byte> bytes;
};

// Takes results of any size piece by piece, in order. An error that either function returns ends
// the call with that error. The results are whole only if the call succeeds.
struct Receiver {
  // Optional. Called once, before any chunk.
  std::function<absl::Status(const Manifest&)> on_manifest;
  std::function<absl::Status(const Chunk&)> on_chunk;
};

struct Results {
  std::vector<Tensor> tensors;               // One for each operation.
  std::vector<std::string> source_versions;  // One for each source; empty unless it is stored.
};

// A callback that is called once, with the outcome of an asynchronous call.
template <typename T>
using Done = std::function<void(absl::StatusOr<T>)>;

// Thread-safe. A blocking call runs its callbacks on the caller's thread. Asynchronous calls run
// theirs on one thread of the client's, so a callback that blocks holds the others up.
//
// Memory that a call borrows (a TensorView, `out`) must last until it returns or calls `done`, and
// is not touched after that.
class Client {
 public:
  // `address` is HOST:PORT, unix:PATH or a URL, or several with commas between them. The schemes
  // are http and grpc, and for TLS https and grpcs. Calls take turns over the addresses, and over
  // those of a name. Nothing is connected until the first call, and until some server has been
  // reached, a call that reaches none fails at once. A malformed address fails every call.
  //
  // `address` may instead be one local:PATH, the --local-listen of a server on this machine.
  explicit Client(const std::string& address, const ClientOptions& options = {});

  // Cancels the asynchronous calls that are left and waits for their callbacks, so a client must
  // not be destroyed from one of its callbacks.
  ~Client();

  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;

  // These run one operation and return its result as a new tensor. `index` is text for ParseSteps.
  absl::StatusOr<Tensor> Slice(BatchSource source, SliceOperation slice,
                               const CallOptions& options = {}) const;
  absl::StatusOr<Tensor> Slice(BatchSource source, std::string_view index,
                               const CallOptions& options = {}) const;
  absl::StatusOr<Tensor> Read(BatchSource source, Steps steps,
                              const CallOptions& options = {}) const;
  absl::StatusOr<Tensor> Generate(const Range& range, const CallOptions& options = {}) const;

  // These run a batch and return its results as new tensors.
  absl::StatusOr<Results> Run(const Batch& batch, const CallOptions& options = {}) const;
  void RunAsync(Batch batch, CallOptions options, Done<Results> done) const;

  // These run a batch and write its results to the start of `out`, one after the other with no
  // padding. If `out` is too small, the call fails before writing to it. A source that overlaps
  // `out` is copied first.
  absl::StatusOr<Manifest> RunInto(const Batch& batch, std::span<std::byte> out,
                                   const CallOptions& options = {}) const;
  void RunIntoAsync(Batch batch, std::span<std::byte> out, CallOptions options,
                    Done<Manifest> done) const;

  // These run a batch and hand its results to `receiver` piece by piece, in bounded memory.
  absl::StatusOr<Manifest> Stream(const Batch& batch, Receiver receiver,
                                  const CallOptions& options = {}) const;
  void StreamAsync(Batch batch, Receiver receiver, CallOptions options, Done<Manifest> done) const;

  // Returns the manifest that running the batch would give, or its error. No tensor's bytes are
  // sent.
  absl::StatusOr<Manifest> Validate(const Batch& batch, const CallOptions& options = {}) const;

  // Stores a tensor. The tensor is durable once Put returns.
  absl::StatusOr<TensorInfo> Put(std::string_view name, const TensorView& tensor,
                                 const UploadOptions& upload = {},
                                 const CallOptions& options = {}) const;

  // Returns the type, shape, version and labels of a stored tensor.
  absl::StatusOr<TensorInfo> Info(std::string_view name, const CallOptions& options = {}) const;

  // Does the same, and also returns attributes that are too large for Info.
  absl::StatusOr<TensorInfo> Describe(std::string_view name, const CallOptions& options = {}) const;

  // Describes many tensors as one. Read it through the result's stored(), which keeps the members
  // that were seen here. A glob's members come in natural order.
  //
  //   absl::StatusOr<TensorInfo> days = client.Concat("daily/*/tas", {.name = "time"});
  //   absl::StatusOr<Tensor> series = client.Slice(days->stored(), ":, 60, 10");
  absl::StatusOr<TensorInfo> Concat(std::string_view glob, const JoinAxis& axis = {},
                                    const CallOptions& options = {}) const;
  absl::StatusOr<TensorInfo> Concat(std::vector<Stored> members, const JoinAxis& axis = {},
                                    const CallOptions& options = {}) const;

  // Does what Describe does for one version, or for a tensor of a join.
  absl::StatusOr<TensorInfo> DescribeSource(const Stored& tensor,
                                            const CallOptions& options = {}) const;

  // Returns the attributes of a Zarr or HDF5 group, or of a file, as TensorInfo has a tensor's.
  absl::StatusOr<std::string> GroupAttributes(std::string_view name,
                                              const CallOptions& options = {}) const;

  // Returns one page of the stored tensors. Pass its next_page_token in `query` to get the next.
  absl::StatusOr<Listing> List(const ListQuery& query, const CallOptions& options = {}) const;

  // Like List, with a problem of the reason kUnsupportedFormat for each file that holds no tensors
  // in a format that the server reads.
  absl::StatusOr<Listing> ListWithSkipped(const ListQuery& query,
                                          const CallOptions& options = {}) const;

  // Removes an upload. Fails if `tensor` has a version and that is not the stored one. The call is
  // not repeated after a broken connection, since a repeat might then remove a later upload.
  absl::Status Remove(const Stored& tensor, const CallOptions& options = {}) const;

  absl::StatusOr<ServerInfo> GetServerInfo(const CallOptions& options = {}) const;

  // Returns OK if the standard health service says that the server is serving.
  absl::Status CheckHealth(const CallOptions& options = {}) const;

 private:
  std::unique_ptr<client::ClientState> state_;
};

}  // namespace tensorslice
