#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "invocation.h"
#include "reader/source.h"

namespace tensorslice::cli {

// A tensor in a local file or a pipe, which the server's own format table and reader read.
class LocalTensor {
 public:
  struct Elements {
    TensorView view;
    std::shared_ptr<const void> owner;  // Keeps the view's bytes alive.
  };

  // What comes through a pipe is first copied to a nameless file in TMPDIR.
  static absl::StatusOr<LocalTensor> Open(const LocalFile& local);

  const TensorSpec& stored_spec() const { return source_->layout().spec; }
  const TensorSpec& spec() const { return decoded_spec_ ? *decoded_spec_ : stored_spec(); }
  format::Labels labels() const;

  // From now on the tensor has its decoded values. A server cannot decode it, since it is sent
  // without its attributes. Fails if one of the `earlier` steps needs the stored values.
  absl::Status Decode(std::span<const Step> earlier);

  // Returns the elements to send for `operation`, which is a valid slice of this tensor. If these
  // are only a part, rewrites `operation` to the steps that remain for the server: the casts, and
  // everything from the first padding or summary on.
  absl::StatusOr<Elements> ReadFor(Operation& operation) const;

  // Returns the result of `steps`, which neither cast nor pad. The whole of a plain tensor is
  // mapped. Anything else is copied, above 64 MiB to a nameless file in TMPDIR.
  absl::StatusOr<Elements> Pick(const Steps& steps) const;

  // The elements that have been used so far are the file's true contents only if this succeeds.
  absl::Status Confirm() const { return source_->Confirm(); }

 private:
  explicit LocalTensor(SourcePointer source) : source_(std::move(source)) {}

  SourcePointer source_;
  std::shared_ptr<const Decoding> decoding_;
  std::optional<TensorSpec> decoded_spec_;
};

}  // namespace tensorslice::cli
