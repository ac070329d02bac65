#include "tiff/series.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "labels.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format::tiff {
namespace {

using enum Along;
using SeriesList = absl::StatusOr<std::vector<Series>>;

std::vector<SeriesAxis> AxesOf(const Coding& coding) {
  return {{"sample", coding.planes(), kPlanes},
          {"z", coding.depth, kDepth},
          {"y", coding.height, kRows},
          {"x", coding.width, kColumns},
          {"sample", coding.interleaved(), kSamples}};
}

int64_t ElementsOf(const Coding& coding) {
  return coding.width * coding.height * coding.depth * coding.samples;
}

// Whether `small` has fewer elements, is otherwise alike, and has rows and columns that
// `fits(length in large, length in small)`.
template <typename Fits>
bool IsShrunk(const Series& large, const Series& small, Fits fits) {
  const auto is_alike = [&](const SeriesAxis& a, const SeriesAxis& b) {
    if (a.along != b.along) return false;
    return a.along == kRows || a.along == kColumns ? fits(a.length, b.length)
                                                   : a.length == b.length;
  };
  const Coding& before = large.first().coding;
  const Coding& after = small.first().coding;
  return before.bits == after.bits && before.sample_format == after.sample_format &&
         ElementsOf(after) < ElementsOf(before) &&
         std::ranges::equal(large.axes, small.axes, is_alike);
}

// A page that says that it is reduced may be so by any factor. Any other must have a half, a third
// or a quarter of the last level's rows and columns.
bool IsLevelOf(const Series& top, const Series& small, bool must_say_so) {
  if (small.first().is_reduced) {
    const auto long_side = [](const Series& series) {
      return static_cast<double>(
          std::max(series.first().coding.width, series.first().coding.height));
    };
    const double ratio = long_side(small) / long_side(top);
    return IsShrunk(top, small, [ratio](int64_t before, int64_t after) {
      return std::abs(static_cast<double>(before) * ratio - static_cast<double>(after)) < 2;
    });
  }
  return !must_say_so && std::ranges::any_of(std::array{2, 3, 4}, [&](int64_t factor) {
    return IsShrunk(top.levels.empty() ? top : top.levels.back(), small,
                    [factor](int64_t before, int64_t after) {
                      return after == before / factor || after == (before - 1) / factor + 1;
                    });
  });
}

// Makes each series that is a level of an earlier one that series's own.
std::vector<Series> WithLevelsFolded(std::vector<Series> all, bool must_say_so) {
  constexpr size_t kFurthestBack = 16;  // Masks and thumbnails may lie between the levels.
  std::vector<Series> tops;
  for (Series& series : all) {
    const auto recent = std::span(tops).last(std::min(tops.size(), kFurthestBack));
    const auto top = std::find_if(recent.rbegin(), recent.rend(), [&](const Series& each) {
      return IsLevelOf(each, series, must_say_so);
    });
    (top != recent.rend() ? top->levels : tops).push_back(std::move(series));
  }
  for (Series& top : tops)
    std::ranges::sort(top.levels, std::greater(),
                      [](const Series& level) { return ElementsOf(level.first().coding); });
  return tops;
}

// Level i has child i of each page.
void AddLevelsOfChildren(Series& series) {
  for (size_t i = 0; i < series.first().children.size() && !series.is_one_run; ++i) {
    std::vector<const Page*> children;
    for (const Page* page : series.pages) {
      if (page != nullptr && page->children.size() <= i) return;
      children.push_back(page != nullptr ? page->children[i] : nullptr);
    }
    std::vector<SeriesAxis> leading = series.axes;
    std::erase_if(leading, [](const SeriesAxis& axis) { return axis.along != kPages; });
    series.levels.push_back(Series::Of(std::move(children), std::move(leading)));
  }
}

std::vector<Series> SeriesOfEqualPages(const Pages& pages) {
  std::map<Coding, size_t> place_of_coding;
  std::vector<std::vector<const Page*>> stacks;
  const auto add = [&](const Page* page) {
    const auto [place, is_new] = place_of_coding.emplace(page->coding, stacks.size());
    (is_new ? stacks.emplace_back() : stacks[place->second]).push_back(page);
  };
  for (const Page* page : pages.chain()) {
    add(page);
    std::ranges::for_each(page->children, add);
  }
  std::vector<Series> all;
  all.reserve(stacks.size());
  for (const auto& stack : stacks) all.push_back(Series::Of(stack, {{"page", std::ssize(stack)}}));
  return WithLevelsFolded(std::move(all), /*must_say_so=*/false);
}

// Returns the axes that tifffile's JSON gives, or none. Its oldest form is "shape=(2, 3)".
absl::StatusOr<std::optional<Series>> ShapeInDescription(const Page& page,
                                                         const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(std::string text, page.directory.Text(Tag::kDescription));
  if (text.starts_with("shape=("))
    text = absl::StrReplaceAll(text, {{"shape=(", R"({"shape":[)"}, {",)", "]}"}, {")", "]}"}});
  if (!text.starts_with('{') || !absl::StrContains(text, R"("shape":)")) return std::nullopt;
  absl::StatusOr<nlohmann::json> json = ParseJsonObject(file, text);
  if (absl::IsResourceExhausted(json.status())) return json.status();
  if (!json.ok() || !(*json)["shape"].is_array() || (*json)["shape"].size() > kMaxRank)
    return std::nullopt;
  const std::string letters = TextOf((*json)["axes"]);
  Series series{.is_one_run = (*json)["truncated"] == true, .name = TextOf((*json)["name"])};
  for (const nlohmann::json& length : (*json)["shape"]) {
    if (!length.is_number_unsigned() || length.get<int64_t>() < 1) return std::nullopt;
    const bool is_named = letters.size() == (*json)["shape"].size();
    series.axes.push_back(
        {is_named ? AxisNamed(letters[series.axes.size()]) : "", length.get<int64_t>()});
  }
  return series;
}

// Says which of the last axes are the page's. Returns false if they are not.
bool MatchPageAxes(const Coding& coding, std::vector<SeriesAxis>& axes) {
  auto axis = axes.rbegin();
  const std::vector<SeriesAxis> own = AxesOf(coding);
  for (auto wanted = own.rbegin(); wanted != own.rend(); ++wanted) {
    if (wanted->length == 1) continue;
    while (axis != axes.rend() && axis->length == 1) ++axis;
    if (axis == axes.rend() || axis->length != wanted->length) return false;
    axis->along = wanted->along;
    if (axis->name.empty()) axis->name = wanted->name;
    ++axis;
  }
  return true;
}

// Each series starts at a page with such a description. Returns none if any other page does.
SeriesList SeriesOfShapes(const Pages& pages) {
  std::vector<Series> all;
  for (std::span rest = pages.chain(); !rest.empty();) {
    const Page& first = *rest.front();
    TS_ASSIGN_OR_RETURN(std::optional<Series> series,
                        ShapeInDescription(first, *pages.header().file));
    if (!series) return std::vector<Series>();
    int64_t elements = 1;
    for (const SeriesAxis& axis : series->axes)
      elements = CheckedMultiply(elements, axis.length).value_or(0);
    int64_t count = elements / ElementsOf(first.coding);
    if (count == 0 || elements % ElementsOf(first.coding) != 0) return std::vector<Series>();
    series->is_one_run |= count > std::ssize(rest);
    if (series->is_one_run) count = 1;
    series->pages.assign(rest.begin(), rest.begin() + count);
    rest = rest.subspan(count);
    // A program that has kept the description of another shape leaves the pages to speak.
    if (!MatchPageAxes(first.coding, series->axes) || (series->is_one_run && !first.PlainRange()))
      return std::vector<Series>();
    AddLevelsOfChildren(*series);
    all.push_back(*std::move(series));
  }
  return WithLevelsFolded(std::move(all), /*must_say_so=*/true);
}

class ImagejDescription {
 public:
  explicit ImagejDescription(const std::string& text) {
    for (const auto line : absl::StrSplit(text, absl::ByAnyChar("\r\n")))
      values_.insert(absl::StrSplit(line, absl::MaxSplits('=', 1)));
  }

  std::string Text(const std::string& key) const {
    const auto found = values_.find(key);
    return found != values_.end() ? std::string(absl::StripAsciiWhitespace(found->second)) : "";
  }

  // Returns 0 for what is no count.
  int64_t Count(const std::string& key) const {
    int32_t count = 1;
    return Text(key).empty() || absl::SimpleAtoi(Text(key), &count) ? std::max(count, 0) : 0;
  }

 private:
  std::map<std::string, std::string> values_;
};

// Returns the axes of a hyperstack's pages, or none if a count is wrong.
std::vector<SeriesAxis> AxesOfImagej(const ImagejDescription& description, const Coding& coding) {
  const int64_t frames = description.Count("frames");
  const int64_t slices = description.Count("slices");
  int64_t channels = description.Count("channels");
  if (frames == 0 || slices == 0 || channels == 0 || frames * slices > INT32_MAX) return {};
  // Some writers count a page's own samples as channels.
  if (coding.planes() == channels ||
      (coding.interleaved() == channels && description.Count("images") == frames * slices))
    channels = 1;
  std::string order = absl::AsciiStrToLower(description.Text("order"));
  if (!std::ranges::is_permutation(order, std::string_view("czt"))) order = "czt";
  std::vector<SeriesAxis> axes;
  for (const char letter : order)
    axes.insert(axes.begin(), {{letter},
                               letter == 't'   ? frames
                               : letter == 'z' ? slices
                                               : channels});
  return axes;
}

// ImageJ writes the planes of a stack one after another, and past 4 GB only the first directory.
SeriesList SeriesOfImagej(const std::string& text, Pages& pages) {
  const HeaderSource& file = *pages.header().file;
  TS_RETURN_IF_ERROR(file.Reserve(std::ranges::count(text, '\n') * 128));
  const ImagejDescription description(text);
  const Page& first = *pages.chain().front();
  std::vector<SeriesAxis> axes = AxesOfImagej(description, first.coding);
  if (axes.empty()) return std::vector<Series>();
  const int64_t count = axes[0].length * axes[1].length * axes[2].length;
  const std::optional<ByteRange> plane = first.PlainRange();
  const int64_t next = first.directory.next();
  int64_t end = file.size();  // libtiff puts each directory after its plane.
  for (const int64_t directory : {pages.header().first_directory, next}) {
    if (plane && directory > plane->begin) end = std::min(end, directory);
  }
  const int64_t room = plane ? (end - plane->begin) / plane->size() : 0;
  // A lone plane may have kept the description of the stack that it came from.
  const bool is_one_run = count > 1 && (room >= count || (next == 0 && room > 1));
  if (!is_one_run) {
    TS_RETURN_IF_ERROR(pages.ReadUpTo());
    if (count == 1) axes = {{"page", std::ssize(pages.chain())}};
    if (count > 1 && count != std::ssize(pages.chain())) return std::vector<Series>();
    const auto differs = [&](const Page* page) { return page->coding != first.coding; };
    if (std::ranges::any_of(pages.chain(), differs)) return std::vector<Series>();
  }
  Series series = Series::Of(is_one_run ? std::vector{&first} : pages.chain(), std::move(axes));
  series.is_one_run = is_one_run;
  series.calibration.units.fill(
      absl::StrReplaceAll(description.Text("unit"), {{R"(\u00B5)", "µ"}}));
  if (double spacing = 0; absl::SimpleAtod(description.Text("spacing"), &spacing))
    series.calibration.sizes[2] = spacing;
  return std::vector{std::move(series)};
}

SeriesList SeriesOfDescription(Pages& pages) {
  TS_ASSIGN_OR_RETURN(const std::string text,
                      pages.chain().front()->directory.Text(Tag::kDescription));
  if (text.starts_with("ImageJ=") || text.starts_with("SCIFIO="))
    return SeriesOfImagej(text, pages);
  TS_RETURN_IF_ERROR(pages.ReadUpTo());
  if (!absl::EndsWith(absl::StripTrailingAsciiWhitespace(text), "OME>"))
    return SeriesOfShapes(pages);
  TS_ASSIGN_OR_RETURN(std::vector<Series> all, SeriesOfOme(text, pages));
  std::ranges::for_each(all, AddLevelsOfChildren);
  return all;
}

}  // namespace

Series Series::Of(std::vector<const Page*> pages, std::vector<SeriesAxis> leading) {
  Series series{std::move(leading), std::move(pages)};
  for (SeriesAxis& axis : AxesOf(series.first().coding)) series.axes.push_back(std::move(axis));
  std::erase_if(series.axes, [](const SeriesAxis& axis) {
    return axis.length == 1 && axis.along != kRows && axis.along != kColumns;
  });
  return series;
}

const Page& Series::first() const {
  return **std::ranges::find_if(pages, [](const Page* page) { return page != nullptr; });
}

std::string AxisNamed(char letter) {
  if (letter == 'S') return "sample";
  if (letter == 'I') return "page";
  return letter == 'Q' || !absl::ascii_isalpha(letter) ? ""
                                                       : std::string{absl::ascii_tolower(letter)};
}

SeriesList FindSeries(Pages& pages) {
  constexpr auto kOtherLayouts = std::to_array<std::pair<Tag, std::string_view>>(
      {{Tag::kZeissLsm, "Zeiss LSM"},
       {Tag::kMetaMorph, "MetaMorph STK"},
       {Tag::kHamamatsu, "Hamamatsu NDPI"},
       {Tag::kMolecularDynamics, "Molecular Dynamics GEL"}});
  TS_RETURN_IF_ERROR(pages.ReadUpTo(1));
  if (pages.chain().empty()) return Damaged("it has no image");
  const Directory& first = pages.chain().front()->directory;
  for (const auto& [tag, name] : kOtherLayouts) {
    if (first.Has(tag))
      return Error(ErrorReason::kUnsupportedFormat,
                   "it is %s, which departs from TIFF; convert it to OME-TIFF", name);
  }
  TS_ASSIGN_OR_RETURN(std::vector<Series> described, SeriesOfDescription(pages));
  if (!described.empty()) return described;
  TS_RETURN_IF_ERROR(pages.ReadUpTo());
  return SeriesOfEqualPages(pages);
}

}  // namespace tensorslice::format::tiff
