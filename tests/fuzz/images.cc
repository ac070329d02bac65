// TIFF and NIfTI files, from their headers to their decoded strips and tiles.
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "format/readers.h"
#include "fuzz.h"
#include "support/memory_blob.h"

namespace tensorslice::fuzz {
namespace {

void CheckFirstAndLastChunk(const format::StoredTensor& tensor, std::string_view input) {
  const format::Chunking& chunking = *tensor.chunking;
  const Shape& shape = tensor.layout.spec.shape();
  std::vector ends(2, format::ChunkPosition(shape.size()));
  for (size_t axis = 0; axis < shape.size(); ++axis)
    ends.back()[axis] = (shape[axis] - 1) / chunking.shape[axis];
  Cache cache(std::make_shared<Admission>(AdmissionLimits{1 << 30}), 0);
  const auto places = chunking.index->Locate(test::MemoryBlob(std::string(input)), ends, cache);
  Require(places.ok(), "the places of chunks are known");
  for (const auto& place : *places) {
    if (!place) continue;
    Require(ByteRange{0, std::ssize(input)}.Contains(place->range), "a chunk lies within its file");
    if (chunking.widest_bytes <= 1 << 16) CheckDecoding(chunking, SmallFile(input), *place);
  }
}

void CheckTiff(std::string_view input) {
  const format::HeaderSource file = SmallFile(input);
  const absl::StatusOr<format::Contents> contents = format::ReadTiff(file);
  if (!contents.ok()) return RequireClearError(contents.status());
  for (const auto& entry : contents->From()) {
    const absl::StatusOr<format::StoredTensor> tensor = contents->TensorOf(entry);
    if (!tensor.ok()) {
      RequireClearError(tensor.status());
    } else if (tensor->chunking != nullptr) {
      CheckFirstAndLastChunk(*tensor, input);
    } else {
      Require(file.Require(tensor->byte_offset, tensor->ExtentBytes()).ok(),
              "the tensor lies within its file");
    }
  }
}

// Has two pages of 4 x 3 bytes, which share their one strip.
std::string Tiff(std::map<int, uint32_t> numbers, const std::string& description,
                 const std::string& strip) {
  constexpr uint32_t kStart = 8;
  numbers.insert({{256, 4}, {257, 3}, {258, 8}, {273, kStart}, {277, 1}, {279, strip.size()}});
  std::string entries =
      absl::StrCat(Little(numbers.size() + 1, 2), Little(0x2010E, 4), Little(description.size(), 4),
                   Little(kStart + strip.size(), 4));
  for (const auto& [tag, value] : numbers)
    absl::StrAppend(&entries, Little(tag, 2), Little(4, 2), Little(1, 4), Little(value, 4));
  const size_t first = kStart + strip.size() + description.size();
  return absl::StrCat("II", Little(42, 2), Little(first, 4), strip, description, entries,
                      Little(first + entries.size() + 4, 4), entries, Little(0, 4));
}

std::vector<std::string> TiffSeeds() {
  const std::string plain(24, 'x');
  std::vector<std::string> seeds;
  for (const char* description :
       {"plain", R"({"shape": [2, 3, 4], "axes": "ZYX"})", "ImageJ=1\nimages=2\nslices=2\nunit=m",
        R"(<OME UUID="a"><Image><Pixels DimensionOrder="XYZCT" SizeX="4" SizeY="3" SizeZ="2" )"
        R"(SizeC="1" SizeT="1"><Channel SamplesPerPixel="1"/><TiffData IFD="0" PlaneCount="2">)"
        R"(<UUID>a</UUID></TiffData></Pixels></Image></OME>)"})
    seeds.push_back(Tiff({}, description, plain));
  seeds.push_back(Tiff({{258, 12}, {33550, 1}, {34735, 1}, {42113, 0}}, "plain", plain));
  seeds.push_back(Tiff({{259, 32773}, {317, 2}}, "plain", "\xf5x"));
  seeds.push_back(Tiff({{258, 16}, {259, 32773}, {317, 3}, {339, 3}}, "plain", "\xe9x"));
  seeds.push_back(
      Tiff({{259, 5}, {322, 4}, {323, 4}}, "plain", "\x80\x1e\x20\x50\x38\x24\x16\x0d"));
  seeds.push_back(Tiff({{259, 7}}, "plain", "\xff\xd8\xff\xd9"));
  return seeds;
}

void CheckNifti(std::string_view input) {
  const format::HeaderSource file = SmallFile(input);
  CheckContents(format::ReadNifti(file), file);
}

// Each version has 2 x 3 integers, and is also gzipped, with a wrong checksum.
std::vector<std::string> NiftiSeeds() {
  std::string one(364, '\0');
  one.replace(0, 4, Little(348, 4)).replace(40, 6, Little(0x3'0002'0002, 6));
  one.replace(70, 1, "\4").replace(344, 3, "n+1");
  std::string two(556, '\0');
  two.replace(0, 7, Little(540, 4) + "n+2").replace(12, 1, "\4");
  two.replace(16, 24, Little(2, 8) + Little(2, 8) + Little(3, 8));
  const auto gzipped = [](const std::string& data) {
    return absl::StrCat(Little(0x088B1F, 8), Little(0, 2), "\1", Little(data.size(), 2),
                        Little(~data.size(), 2), data, Little(0, 4), Little(data.size(), 4));
  };
  return {one, two, gzipped(one), gzipped(two)};
}

}  // namespace

Target TiffTarget() { return {"tiff", CheckTiff, TiffSeeds}; }
Target NiftiTarget() { return {"nifti", CheckNifti, NiftiSeeds}; }

}  // namespace tensorslice::fuzz
