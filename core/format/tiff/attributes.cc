// The attributes of a series: the size of its pixels, and what GeoTIFF and GDAL say.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <pugixml.hpp>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "format/attribute_set.h"
#include "tensorslice/cast.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "tiff/series.h"

namespace tensorslice::format::tiff {
namespace {

// For a pixel's corner, x = a * column + b * row + c, and y = d * column + e * row + f.
using Transform = std::array<double, 6>;

void AddReals(AttributeSet& attributes, const std::string& name, std::span<const double> values) {
  attributes.AddNumbers(name, {std::ssize(values)}, {DataType::kFloat64}, std::as_bytes(values));
}

// Returns the keys that are one number.
absl::StatusOr<std::map<int64_t, int64_t>> GeoKeysOf(const Directory& directory) {
  TS_ASSIGN_OR_RETURN(const std::vector<int64_t> table, directory.Integers(Tag::kGeoKeys));
  std::map<int64_t, int64_t> keys;
  for (size_t at = 4; at + 4 <= std::min<size_t>(table.size(), 4096); at += 4) {
    if (table[at + 1] == 0) keys[table[at]] = table[at + 3];
  }
  return keys;
}

absl::StatusOr<std::optional<Transform>> TransformOf(const Directory& directory) {
  TS_ASSIGN_OR_RETURN(const auto matrix, directory.Reals(Tag::kTransformation));
  TS_ASSIGN_OR_RETURN(const auto scale, directory.Reals(Tag::kPixelScale));
  TS_ASSIGN_OR_RETURN(const auto tie, directory.Reals(Tag::kTiePoints));
  if (scale.size() >= 2 && tie.size() >= 6 && scale[0] != 0 && scale[1] != 0)
    return Transform{scale[0], 0,         tie[3] - tie[0] * scale[0],
                     0,        -scale[1], tie[4] + tie[1] * scale[1]};
  if (matrix.size() != 16) return std::nullopt;
  return Transform{matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7]};
}

// A level's pixel is `growth` times as large as the first level's, along x and y.
absl::Status AddGeography(const Directory& directory, std::array<double, 2> growth,
                          AttributeSet& attributes) {
  enum Key : uint16_t { kModel = 1024, kRasterType = 1025, kGeographic = 2048, kProjected = 3072 };
  constexpr int64_t kUserDefined = 32767;
  TS_ASSIGN_OR_RETURN(auto keys, GeoKeysOf(directory));
  const int64_t code =
      keys[keys[kModel] == 1 || keys.contains(kProjected) ? kProjected : kGeographic];
  if (code > 0 && code < kUserDefined)
    attributes.AddTexts("crs", {}, {absl::StrCat("EPSG:", code)});
  TS_ASSIGN_OR_RETURN(std::optional<Transform> transform, TransformOf(directory));
  if (!transform) return absl::OkStatus();
  for (const std::span<double> row :
       {std::span<double>(*transform).first(3), std::span<double>(*transform).last(3)}) {
    if (keys[kRasterType] == 2) row[2] -= (row[0] + row[1]) / 2;  // It was for a pixel's centre.
    row[0] *= growth[0];
    row[1] *= growth[1];
  }
  AddReals(attributes, "transform", *transform);
  return absl::OkStatus();
}

// Returns whether every page that has a `fact` has the first page's.
template <typename Fact>
absl::StatusOr<bool> PagesAgree(const Series& series, Fact fact) {
  TS_ASSIGN_OR_RETURN(const auto first, fact(series.first()));
  for (const Page* page : series.pages) {
    if (page == nullptr || page == &series.first()) continue;
    TS_ASSIGN_OR_RETURN(const auto own, fact(*page));
    if (own && own != first) return false;
  }
  return true;
}

// A factor that differs among the bands or the pages becomes a list, which decoding refuses.
absl::Status AddGdalScales(const Series& series, AttributeSet& attributes) {
  constexpr size_t kMaxBytes = 1 << 20;
  constexpr size_t kMaxFactors = 4096;
  std::array<std::vector<double>, 2> scales_and_offsets;
  for (const Page* page : series.pages) {
    if (page == nullptr || page->coding.samples > UINT16_MAX) continue;
    TS_ASSIGN_OR_RETURN(const std::string xml, page->directory.Text(Tag::kGdalMetadata));
    if (xml.empty() && page != &series.first()) continue;
    pugi::xml_document document;
    if (xml.size() <= kMaxBytes) document.load_string(xml.c_str());
    for (const bool is_scale : {true, false}) {
      std::vector<double> factors(page->coding.samples, is_scale ? 1 : 0);
      for (const pugi::xml_node item : document.document_element()) {
        const size_t band = item.attribute("sample").as_uint();
        if (band < factors.size() &&
            item.attribute("role").value() == std::string_view(is_scale ? "scale" : "offset"))
          factors[band] = item.text().as_double(factors[band]);
      }
      std::vector<double>& all = scales_and_offsets[is_scale ? 0 : 1];
      if (all.empty() || (all != factors && all.size() < std::max(kMaxFactors, 2 * factors.size())))
        all.insert(all.end(), factors.begin(), factors.end());
    }
  }
  for (const bool is_scale : {true, false}) {
    std::vector<double>& all = scales_and_offsets[is_scale ? 0 : 1];
    if (all.empty()) continue;
    if (std::ranges::count(all, all.front()) == std::ssize(all)) all.resize(1);
    if (all != std::vector{is_scale ? 1.0 : 0.0})
      AddReals(attributes, is_scale ? "scale_factor" : "add_offset", all);
  }
  return absl::OkStatus();
}

// What the description lacks comes from the resolution, which is in pixels for a unit.
absl::Status AddPixelSizes(const Series& series, std::array<double, 2> growth,
                           AttributeSet& attributes) {
  constexpr std::string_view kLetters = "xyz";
  const Directory& directory = series.first().directory;
  TS_ASSIGN_OR_RETURN(const int64_t unit_code, directory.Integer(Tag::kResolutionUnit, 2));
  for (size_t axis = 0; axis < 3; ++axis) {
    std::optional<double> size = series.calibration.sizes[axis];
    std::string unit = series.calibration.units[axis];
    if (!size && axis < 2) {
      TS_ASSIGN_OR_RETURN(const auto pixels,
                          directory.Reals(axis == 0 ? Tag::kXResolution : Tag::kYResolution));
      if (unit.empty()) unit = unit_code == 2 ? "inch" : unit_code == 3 ? "cm" : "";
      if (!unit.empty() && !pixels.empty()) size = 1 / pixels.front();
    }
    if (!size || !std::isfinite(*size)) continue;
    const std::string letter(1, kLetters[axis]);
    const double grown = *size * (axis < 2 ? growth[axis] : 1);
    AddReals(attributes, "pixel_size_" + letter, {&grown, 1});
    if (!unit.empty()) attributes.AddTexts("pixel_unit_" + letter, {}, {unit});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<std::string>> NoDataOf(const Page& page) {
  TS_ASSIGN_OR_RETURN(const std::string text, page.directory.Text(Tag::kGdalNoData));
  TS_ASSIGN_OR_RETURN(const DataType type, page.coding.Type());
  double value = 0;
  if (type == DataType::kBool || !absl::SimpleAtod(absl::StrReplaceAll(text, {{",", "."}}), &value))
    return std::nullopt;
  std::string element(ByteWidth(type), '\0');
  const std::span bytes = std::as_writable_bytes(std::span(element));
  if (int64_t whole = 0; type == DataType::kInt64 && absl::SimpleAtoi(text, &whole))
    return std::string(reinterpret_cast<const char*>(&whole), sizeof(whole));
  if (uint64_t whole = 0; type == DataType::kUint64 && absl::SimpleAtoi(text, &whole))
    return std::string(reinterpret_cast<const char*>(&whole), sizeof(whole));
  Cast(DataType::kFloat64, type, std::as_bytes(std::span(&value, 1)), bytes.data());
  const bool fits =
      !IsInteger(type) || ElementAs<double>(DataType::kFloat64, type, bytes, 0) == value;
  return fits ? std::optional(element) : std::nullopt;
}

absl::StatusOr<Labels> LabelsOf(const Series& series, const Series& level) {
  constexpr size_t kMaxDescriptionBytes = 4096;
  const Page& page = series.first();
  const Coding& own = level.first().coding;
  const std::array growth = {
      static_cast<double>(page.coding.width) / static_cast<double>(own.width),
      static_cast<double>(page.coding.height) / static_cast<double>(own.height)};
  AttributeSet attributes;
  TS_RETURN_IF_ERROR(AddPixelSizes(series, growth, attributes));
  TS_ASSIGN_OR_RETURN(const bool has_one_place, PagesAgree(series, [](const Page& each) {
                        return TransformOf(each.directory);
                      }));
  if (has_one_place) TS_RETURN_IF_ERROR(AddGeography(page.directory, growth, attributes));
  TS_RETURN_IF_ERROR(AddGdalScales(series, attributes));
  TS_ASSIGN_OR_RETURN(const bool has_one_mark, PagesAgree(series, NoDataOf));
  TS_ASSIGN_OR_RETURN(const std::optional<std::string> no_data, NoDataOf(page));
  if (no_data && has_one_mark)
    attributes.AddNumbers("_FillValue", {}, {*page.coding.Type()},
                          std::as_bytes(std::span(*no_data)));
  if (!series.name.empty()) attributes.AddTexts("name", {}, {series.name});
  TS_ASSIGN_OR_RETURN(const std::string description, page.directory.Text(Tag::kDescription));
  if (!description.empty() && description.size() <= kMaxDescriptionBytes)
    attributes.AddTexts("description", {}, {description});
  attributes.ReadAsNetcdf();  // This makes scalars of single values, and one name is still a list.
  if (!series.channel_names.empty())
    attributes.AddTexts("channel_names", {std::ssize(series.channel_names)}, series.channel_names);
  Labels labels = attributes.ToLabels();
  std::set<std::string> taken;
  for (const SeriesAxis& axis : level.axes) {
    const bool is_band = axis.name == "sample" && page.directory.Has(Tag::kGeoKeys);
    const bool is_usable =
        IsUtf8(axis.name) && axis.name.size() < 64 && taken.insert(axis.name).second;
    labels.dimension_names.push_back(is_band ? "band" : is_usable ? axis.name : "");
  }
  return labels;
}

}  // namespace tensorslice::format::tiff
