// libhdf5's ids and errors as C++ has them. A worker gives up by throwing a Failure.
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
  Failure(ErrorReason reason, const std::string& text) : runtime_error(text), reason_(reason) {
    has_met_damage_ |= reason == ErrorReason::kDamagedFile;
  }

  // Whether this process has ever failed on a damaged file.
  static bool HasMetDamage() { return has_met_damage_; }

  // `what` completes "it is".
  static Failure NotServed(const std::string& what) {
    return {ErrorReason::kUnsupportedFormat, "it is " + what + ", which this server does not read"};
  }

  // Returns the failure that the library's last error stands for.
  static Failure OfLibrary();

  ErrorReason reason() const { return reason_; }

 private:
  static inline bool has_met_damage_ = false;
  ErrorReason reason_;
};

// Returns the innermost cause of the library's last error.
std::string LastCause();

// Returns the result of a call of the library, or throws if the call has failed.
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

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor): an Id is an id.

 private:
  hid_t id_;
};

// Returns a text that the library has allocated, and frees that. Throws if it is null.
std::string TakeText(char* text);

// An object's address is the same by whatever link it is reached.
hobj_ref_t AddressOf(hid_t object);

Id OpenAt(hid_t file, hobj_ref_t address);

struct Link {
  std::string name;
  H5L_type_t kind;
  hobj_ref_t address;  // Only a hard link has one.
  size_t value_bytes;  // The others have a value.
  int64_t creation;    // 0 unless the group keeps the order in which its links were made.
};

inline constexpr size_t kMaxNames = size_t{1} << 19U;

// Returns the links in the order in which netCDF takes them, and numbers their dimensions. It stops
// after one more than kMaxNames.
std::vector<Link> LinksOf(hid_t group);

// Keeps the library from following links to other files, which the server does.
void DisarmExternalLinks();

// Returns the file, which is empty for a soft link, and the path that a link of `group` names.
std::pair<std::string, std::string> TargetOf(hid_t group, const Link& link);

// Returns the key of a path from the root.
std::string KeyOf(const std::string& path);

std::vector<hsize_t> ShapeOf(hid_t space);

}  // namespace tensorslice::hdf5
