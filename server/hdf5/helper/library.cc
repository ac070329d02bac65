#include "library.h"

namespace tensorslice::hdf5 {

std::string LastCause() {
  std::string cause;
  const auto keep_first = [](unsigned /*depth*/, const H5E_error2_t* error, void* out) -> herr_t {
    if (auto& text = *static_cast<std::string*>(out); text.empty() && error->desc != nullptr)
      text = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  return cause;
}

Failure Failure::OfLibrary() {
  const std::string cause = LastCause();
  const char* advice = "";
  if (cause.find("already open for write") != std::string::npos) {
    advice = "; it is served once its writer has closed it";
  } else if (cause.find("version") != std::string::npos) {
    advice = "; it is damaged, or needs a newer libhdf5";
  }
  return {ErrorReason::kDamagedFile, absl::StrFormat("libhdf5 %d.%d cannot read it: %s%s",
                                                     H5_VERS_MAJOR, H5_VERS_MINOR, cause, advice)};
}

hobj_ref_t AddressOf(hid_t object) {
  hobj_ref_t address = 0;
  Checked(H5Rcreate(&address, object, ".", H5R_OBJECT, -1));
  return address;
}

std::vector<hsize_t> ShapeOf(hid_t space) {
  std::vector<hsize_t> shape(Checked(H5Sget_simple_extent_ndims(space)));
  Checked(H5Sget_simple_extent_dims(space, shape.data(), nullptr));
  return shape;
}

}  // namespace tensorslice::hdf5
