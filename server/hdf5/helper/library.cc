#include "library.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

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

std::string TakeText(char* text) {
  if (text == nullptr) throw Failure::OfLibrary();
  std::string copy = text;
  H5free_memory(text);
  return copy;
}

hobj_ref_t AddressOf(hid_t object) {
  hobj_ref_t address = 0;
  Checked(H5Rcreate(&address, object, ".", H5R_OBJECT, -1));
  return address;
}

Id OpenAt(hid_t file, hobj_ref_t address) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_token_t token{};
  Checked(H5VLnative_addr_to_token(file, address, &token));
  return Id(H5Oopen_by_token(file, token));
#else
  return Id(H5Oopen_by_addr(file, address));
#endif
}

std::vector<Link> LinksOf(hid_t group) {
  std::vector<Link> links;
  const auto add = []([[maybe_unused]] hid_t parent, const char* name, const H5L_info_t* link,
                      void* out) -> herr_t {
    haddr_t address = 0;
    if (link->type == H5L_TYPE_HARD) {
#if H5_VERSION_GE(1, 12, 0)
      if (H5VLnative_token_to_addr(parent, link->u.token, &address) < 0) return -1;
#else
      address = link->u.address;
#endif
    }
    auto& found = *static_cast<std::vector<Link>*>(out);
    found.push_back({name, link->type, address, link->type == H5L_TYPE_HARD ? 0 : link->u.val_size,
                     link->corder_valid ? link->corder : 0});
    return found.size() > kMaxNames ? 1 : 0;
  };
  Checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &links));
  std::ranges::sort(links, {}, [](const Link& link) { return std::tie(link.creation, link.name); });
  return links;
}

void DisarmExternalLinks() {
  const H5L_class_t inert{
      .version = H5L_LINK_CLASS_T_VERS,
      .id = H5L_TYPE_EXTERNAL,
      .trav_func = [](const char*, hid_t, const void*, size_t, hid_t, hid_t) -> hid_t {
        return -1;
      },
      .query_func =
          [](const char*, const void* value, size_t bytes, void* out, size_t room) {
            if (out != nullptr) std::memcpy(out, value, std::min(bytes, room));
            return static_cast<ssize_t>(bytes);
          }};
  Checked(H5Lregister(&inert));
}

std::pair<std::string, std::string> TargetOf(hid_t group, const Link& link) {
  std::string value(link.value_bytes, '\0');
  Checked(H5Lget_val(group, link.name.c_str(), value.data(), value.size(), H5P_DEFAULT));
  if (link.kind == H5L_TYPE_SOFT) return {"", value.substr(0, value.find('\0'))};
  const char* file = nullptr;
  const char* path = nullptr;
  Checked(H5Lunpack_elink_val(value.data(), value.size(), nullptr, &file, &path));
  return {file, path};
}

std::string KeyOf(const std::string& path) {
  const auto is_name = [](auto part) { return !part.empty() && part != "."; };
  return absl::StrJoin(absl::StrSplit(path, '/', is_name), "/");
}

std::vector<hsize_t> ShapeOf(hid_t space) {
  std::vector<hsize_t> shape(Checked(H5Sget_simple_extent_ndims(space)));
  Checked(H5Sget_simple_extent_dims(space, shape.data(), nullptr));
  return shape;
}

}  // namespace tensorslice::hdf5
