#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "invocation.h"
#include "io/file.h"
#include "io/mapping.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cli {

// Whether the name ends in .safetensors, in either case.
bool IsSafetensorsPath(const std::string& path);

// A tensor in a local .npy or .safetensors file, mapped as it is. What comes through a pipe is
// first copied to a nameless file in TMPDIR.
class LocalTensor {
 public:
  static absl::StatusOr<LocalTensor> Open(const LocalFile& local);

  const TensorView& view() const { return view_; }

  // What was read through view() so far is the file's true contents only if this succeeds.
  absl::Status CheckUnchanged() const;

 private:
  LocalTensor(io::File file, const io::FileStatus& opened, std::unique_ptr<io::Mapping> mapping,
              TensorView view)
      : file_(std::move(file)),
        opened_(opened),
        mapping_(std::move(mapping)),
        view_(std::move(view)) {}

  io::File file_;
  io::FileStatus opened_;
  std::unique_ptr<io::Mapping> mapping_;
  TensorView view_;
};

}  // namespace tensorslice::cli
