// libhdf5's ids and errors as C++ has them. A helper gives up by throwing a Failure.
#pragma once

#include <hdf5.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tensorslice/error.h"

namespace tensorslice::hdf5 {

class Failure : public std::runtime_error {
 public:
  Failure(ErrorReason reason, const std::string& text) : runtime_error(text), reason_(reason) {}

  // `what` completes "it is".
  static Failure NotServed(const std::string& what) {
    return {ErrorReason::kUnsupportedFormat, "it is " + what + ", which this server does not read"};
  }

  // Has the text of LastCause.
  static Failure OfLibrary();

  ErrorReason reason() const { return reason_; }

 private:
  ErrorReason reason_;
};

// Returns the innermost cause of the library's last error.
std::string LastCause();

// Returns what a call of the library has returned, unless that says that it failed.
template <typename Result>
Result Checked(Result result) {
  if (static_cast<int64_t>(result) < 0) throw Failure::OfLibrary();
  return result;
}

// Owns an id of any kind.
class Id {
 public:
  explicit Id(hid_t id) : id_(Checked(id)) {}
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor): it is one.

 private:
  hid_t id_;
};

// An object's address is the same by whatever link it is reached.
hobj_ref_t AddressOf(hid_t object);

std::vector<hsize_t> ShapeOf(hid_t space);

}  // namespace tensorslice::hdf5
