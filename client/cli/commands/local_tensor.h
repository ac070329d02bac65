#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "format/stored_tensor.h"
#include "invocation.h"
#include "io/file.h"
#include "io/mapping.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cli {

// Whether the name ends in .safetensors, in either case.
bool IsSafetensorsPath(const std::string& path);

// A tensor in a local file, mapped as it is. What comes through a pipe, or is compressed or a view,
// is first copied to a nameless file in TMPDIR.
class LocalTensor {
 public:
  static absl::StatusOr<LocalTensor> Open(const LocalFile& local);

  const TensorView& view() const { return view_; }
  const format::Labels& labels() const { return labels_; }

  // What was read through view() so far is the file's true contents only if this succeeds.
  absl::Status CheckUnchanged() const;

 private:
  LocalTensor(io::File file, const io::FileStatus& opened, std::unique_ptr<io::Mapping> mapping,
              TensorView view, format::Labels labels)
      : file_(std::move(file)),
        opened_(opened),
        mapping_(std::move(mapping)),
        view_(std::move(view)),
        labels_(std::move(labels)) {}

  io::File file_;
  io::FileStatus opened_;
  std::unique_ptr<io::Mapping> mapping_;
  TensorView view_;
  format::Labels labels_;
};

}  // namespace tensorslice::cli
