// A *series* is pages of one coding that make an array. The conventions that say which pages, and
// in what shape, are read as tifffile reads them.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "format/stored_tensor.h"
#include "tiff/page.h"

namespace tensorslice::format::tiff {

// What an axis steps through.
enum class Along : uint8_t { kPages, kPlanes, kDepth, kRows, kColumns, kSamples };

struct SeriesAxis {
  std::string name;
  int64_t length = 1;
  Along along = Along::kPages;
};

// The size of a pixel along x, y and z.
struct Calibration {
  std::array<std::optional<double>, 3> sizes;
  std::array<std::string, 3> units;
};

struct Series {
  // Returns the series of pages that have the axes `leading`, without the axes of length 1.
  static Series Of(std::vector<const Page*> pages, std::vector<SeriesAxis> leading);

  const Page& first() const;

  std::vector<SeriesAxis> axes;

  // In row-major order. A null one was never written, and at least one is not null.
  std::vector<const Page*> pages;

  // If so, the elements follow each other from the start of the first page, whatever the others
  // say.
  bool is_one_run = false;

  std::string name = {};
  std::vector<std::string> channel_names = {};
  Calibration calibration = {};
  std::vector<Series> levels = {};  // Ever smaller.
};

// Returns the series of a file, of which there is at least one.
absl::StatusOr<std::vector<Series>> FindSeries(Pages& pages);

// Returns the series of OME-XML, or none if it describes no pages of this file.
absl::StatusOr<std::vector<Series>> SeriesOfOme(const std::string& xml, const Pages& pages);

// Returns the name of an axis that OME and tifffile give this letter.
std::string AxisNamed(char letter);

// Returns the tensor of a series, whose chunks are told from the file's others by `id`.
absl::StatusOr<StoredTensor> TensorOf(const Series& series, const Header& header, uint64_t id);

// Returns the labels of `level`, which is `series` or one of its levels.
absl::StatusOr<Labels> LabelsOf(const Series& series, const Series& level);

// Returns GDAL's value for no data, as one little-endian element, if the page has one that fits.
absl::StatusOr<std::optional<std::string>> NoDataOf(const Page& page);

}  // namespace tensorslice::format::tiff
