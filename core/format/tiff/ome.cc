// OME-XML, which gives each image's axes, and says which page has which plane.
#include <algorithm>
#include <cmath>
#include <map>
#include <pugixml.hpp>
#include <set>
#include <utility>

#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tiff/series.h"

namespace tensorslice::format::tiff {
namespace {

// Returns the children that have this name, with any prefix.
std::vector<pugi::xml_node> ChildrenNamed(pugi::xml_node parent, std::string_view name) {
  std::vector<pugi::xml_node> found;
  for (const pugi::xml_node child : parent) {
    const std::string_view own = child.name();
    if (own.substr(own.find(':') + 1) == name) found.push_back(child);
  }
  return found;
}

pugi::xml_node ChildNamed(pugi::xml_node parent, std::string_view name) {
  const std::vector<pugi::xml_node> all = ChildrenNamed(parent, name);
  return all.empty() ? pugi::xml_node() : all.front();
}

int64_t NumberAt(pugi::xml_node node, const std::string& attribute, int otherwise) {
  return node.attribute(attribute.c_str()).as_int(otherwise);
}

// The planes of one image that this file has.
struct Planes {
  std::vector<SeriesAxis> axes;
  std::string letters;
  std::map<int64_t, const Page*> by_number;
  bool has_others_elsewhere = false;
};

class OmeReader {
 public:
  OmeReader(pugi::xml_node root, const Pages& pages)
      : root_(root), pages_(pages), own_id_(root.attribute("UUID").value()) {
    for (const pugi::xml_node note :
         ChildrenNamed(ChildNamed(root, "StructuredAnnotations"), "XMLAnnotation"))
      modulos_.emplace(note.attribute("ID").value(),
                       ChildNamed(ChildNamed(note, "Value"), "Modulo"));
  }

  // Without an identity of its own, a file is only known to be the one that is named if no other
  // is.
  absl::StatusOr<std::vector<Series>> Read() && {
    std::set<std::string> named;
    for (const pugi::xml_node image : ChildrenNamed(root_, "Image")) {
      for (const pugi::xml_node data : ChildrenNamed(ChildNamed(image, "Pixels"), "TiffData")) {
        if (const pugi::xml_node id = ChildNamed(data, "UUID")) named.insert(id.child_value());
      }
    }
    if (own_id_.empty() && named.size() == 1) own_id_ = *named.begin();
    std::vector<Series> all;
    for (const pugi::xml_node image : ChildrenNamed(root_, "Image")) {
      TS_ASSIGN_OR_RETURN(std::optional<Series> series, SeriesOf(image));
      if (series) all.push_back(*std::move(series));
    }
    return all;
  }

 private:
  absl::StatusOr<Planes> PlanesOf(pugi::xml_node pixels) const {
    const std::string order = pixels.attribute("DimensionOrder").value();
    if (!order.starts_with("XY") || !std::ranges::is_permutation(order, std::string_view("XYZCT")))
      return Planes();
    Planes planes{.letters = {order.rbegin(), order.rend() - 2}};
    const int64_t samples =
        std::max<int64_t>(NumberAt(ChildNamed(pixels, "Channel"), "SamplesPerPixel", 1), 1);
    int64_t count = 1;
    for (const char letter : planes.letters) {
      const int64_t length =
          NumberAt(pixels, std::string("Size") + letter, 0) / (letter == 'C' ? samples : 1);
      if (length < 1 || length > INT32_MAX / count) return Planes();
      planes.axes.push_back({AxisNamed(letter), length});
      count *= length;
    }
    const std::vector<const Page*>& chain = pages_.chain();
    for (const pugi::xml_node data : ChildrenNamed(pixels, "TiffData")) {
      if (const pugi::xml_node id = ChildNamed(data, "UUID");
          !id.empty() && id.child_value() != own_id_) {
        planes.has_others_elsewhere = true;
        continue;
      }
      int64_t number = 0;
      for (size_t axis = 0; axis < planes.axes.size() && number >= 0; ++axis) {
        const int64_t at = NumberAt(data, std::string("First") + planes.letters[axis], 0);
        number =
            at >= 0 && at < planes.axes[axis].length ? number * planes.axes[axis].length + at : -1;
      }
      const int64_t page = NumberAt(data, "IFD", 0);
      int64_t run =
          data.attribute("PlaneCount")
              .as_int(data.attribute("NumPlanes").as_int(data.attribute("IFD").empty() ? 0 : 1));
      run = std::min({run > 0 ? run : INT64_MAX, count - number, std::ssize(chain) - page});
      if (number < 0 || page < 0 || run < 1) continue;
      TS_RETURN_IF_ERROR(pages_.header().file->Reserve(run * 64));
      for (int64_t i = 0; i < run; ++i) planes.by_number[number + i] = chain[page + i];
    }
    return planes;
  }

  // Leaves only the positions that this file has. Returns false unless its planes then fill the
  // axes.
  static bool KeepOwnPart(Planes& planes) {
    int64_t pitch = 1;
    int64_t count = 1;
    for (auto axis = planes.axes.rbegin(); axis != planes.axes.rend(); ++axis) {
      std::set<int64_t> positions;
      for (const auto& [number, page] : planes.by_number)
        positions.insert(number / pitch % axis->length);
      pitch *= std::exchange(axis->length, std::ssize(positions));
      count *= axis->length;
    }
    std::map<int64_t, const Page*> renumbered;
    for (const auto& [number, page] : planes.by_number) renumbered.emplace(renumbered.size(), page);
    planes.by_number = std::move(renumbered);
    return count == std::ssize(planes.by_number);
  }

  // A "modulo" annotation says that an axis has another within it, such as the angles of each
  // depth.
  void SplitModulos(pugi::xml_node image, Planes& planes) const {
    const auto modulo = modulos_.find(ChildNamed(image, "AnnotationRef").attribute("ID").value());
    for (size_t axis = planes.letters.size(); modulo != modulos_.end() && axis-- > 0;) {
      const pugi::xml_node along =
          ChildNamed(modulo->second, std::string("ModuloAlong") + planes.letters[axis]);
      const double span = along.attribute("End").as_double() - along.attribute("Start").as_double();
      const double count = along.attribute("Start").empty()
                               ? static_cast<double>(ChildrenNamed(along, "Label").size())
                               : std::round(span / along.attribute("Step").as_double(1)) + 1;
      int64_t& length = planes.axes[axis].length;
      if (count < 1 || std::fmod(length, count) != 0) continue;
      length /= static_cast<int64_t>(count);
      planes.axes.insert(planes.axes.begin() + static_cast<int64_t>(axis) + 1,
                         {along.attribute("Type").as_string("other"), static_cast<int64_t>(count)});
    }
  }

  absl::StatusOr<std::optional<Series>> SeriesOf(pugi::xml_node image) const {
    const pugi::xml_node pixels = ChildNamed(image, "Pixels");
    TS_ASSIGN_OR_RETURN(Planes planes, PlanesOf(pixels));
    if (planes.by_number.empty() || (planes.has_others_elsewhere && !KeepOwnPart(planes)))
      return std::nullopt;
    const Coding& coding = planes.by_number.begin()->second->coding;
    if (coding.width != NumberAt(pixels, "SizeX", 0) ||
        coding.height != NumberAt(pixels, "SizeY", 0) ||
        coding.samples != NumberAt(ChildNamed(pixels, "Channel"), "SamplesPerPixel", 1) ||
        coding.depth != 1)
      return std::nullopt;
    const int64_t count = planes.axes[0].length * planes.axes[1].length * planes.axes[2].length;
    const auto levels = std::ssize(planes.by_number.begin()->second->children);
    TS_RETURN_IF_ERROR(pages_.header().file->Reserve(count * (levels + 1) * sizeof(const Page*)));
    std::vector<const Page*> pages(count);
    for (const auto& [number, page] : planes.by_number) pages[number] = page;
    if (!planes.has_others_elsewhere) SplitModulos(image, planes);

    Series series = Series::Of(std::move(pages), std::move(planes.axes));
    series.name = image.attribute("Name").value();
    for (const pugi::xml_node channel : ChildrenNamed(pixels, "Channel")) {
      if (!channel.attribute("Name").empty() && !planes.has_others_elsewhere)
        series.channel_names.emplace_back(channel.attribute("Name").value());
    }
    for (size_t axis = 0; axis < 3; ++axis) {
      const std::string size = std::string("PhysicalSize") + "XYZ"[axis];
      if (pixels.attribute(size.c_str()).empty()) continue;
      series.calibration.sizes[axis] = pixels.attribute(size.c_str()).as_double();
      series.calibration.units[axis] = pixels.attribute((size + "Unit").c_str()).as_string("µm");
    }
    return series;
  }

  const pugi::xml_node root_;
  const Pages& pages_;
  std::string own_id_;
  std::map<std::string, pugi::xml_node> modulos_;
};

}  // namespace

absl::StatusOr<std::vector<Series>> SeriesOfOme(const std::string& xml, const Pages& pages) {
  constexpr int64_t kBytesOfANode = 128;
  const int64_t nodes = std::ranges::count(xml, '<') + std::ranges::count(xml, '=');
  TS_RETURN_IF_ERROR(pages.header().file->Reserve(std::ssize(xml) + nodes * kBytesOfANode));
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size())) return std::vector<Series>();
  return OmeReader(document.document_element(), pages).Read();
}

}  // namespace tensorslice::format::tiff
