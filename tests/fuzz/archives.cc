// Zip archives, pickles, token files and classic netCDF. Whatever they claim, a tensor must lie
// within its file, and the work and the memory must stay bounded.
#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/format/handmade.h"
#include "format/netcdf.h"
#include "format/raw.h"
#include "format/readers.h"
#include "format/zip.h"
#include "fuzz.h"

namespace tensorslice::fuzz {
namespace {

using format::HeaderSource;
using namespace std::string_literals;

// A deflated member is one block that is stored, and its checksum is wrong.
std::string Zip(const std::vector<std::pair<std::string, std::string>>& members,
                bool deflates = false) {
  std::string body;
  std::string directory;
  for (const auto& [name, data] : members) {
    const std::string stored =
        (deflates ? "\1" + Little(data.size(), 2) + Little(~data.size(), 2) : "") + data;
    const std::string fields =
        absl::StrCat(Little(45, 4), Little(deflates ? 8 : 0, 2), Little(0, 8),
                     Little(stored.size(), 4), Little(UINT32_MAX, 4), Little(name.size(), 2));
    absl::StrAppend(&directory, "PK\1\2..", fields, Little(12, 8), Little(0, 4),
                    Little(body.size(), 4), name, Little(0x80001, 4), Little(data.size(), 8));
    absl::StrAppend(&body, "PK\3\4", fields, Little(0, 2), name, stored);
  }
  return absl::StrCat(body, directory, "PK\6\6", std::string(36, '.'), Little(directory.size(), 8),
                      Little(body.size(), 8), "PK\6\7....",
                      Little(body.size() + directory.size(), 8), "....PK\5\6",
                      std::string(18, '\0'));
}

void CheckZip(std::string_view input) {
  const HeaderSource file = SmallFile(input);
  CheckContents(format::ReadNpz(file), file);
  CheckContents(format::ReadPytorch(file), file);
}

// It describes float32 (2, 3), from element 1 of the storage "0", with the strides (1, 2).
const std::string kTensor =
    "ctorch._utils\n_rebuild_tensor_v2\n((X\7\0\0\0storagectorch\nFloatStorage\nU\0010U\3cpuK\7NtQK\1K\2K\3\x86K\1K\2\x86\x89}}U\3neg\x88stRq\1"s;

std::vector<std::string> ZipSeeds() {
  const std::string npy = test::Npy("<i2", "(2, 2)", "12345678");
  return {Zip({{"a.npy", npy}, {"b/c.npy", npy}}), Zip({{"a.npy", npy}}, /*deflates=*/true),
          Zip({{"a/data.pkl", kTensor + "."},
               {"a/byteorder", "big"},
               {"a/data/0", std::string(28, 'x')}},
              /*deflates=*/true)};
}

// The input is the pickle of a checkpoint in each layout.
void CheckPickle(std::string_view input) {
  const std::string pickle(input);
  const std::string storage(64, 'x');
  for (const std::string& checkpoint : {Zip({{"a/data.pkl", pickle}, {"a/data/0", storage}}),
                                        absl::StrCat("L119547037146038801333356L\n.K\1.}.", pickle,
                                                     "]U\0010a.", Little(7, 8), storage)}) {
    const HeaderSource file = SmallFile(checkpoint);
    CheckContents(format::ReadPytorch(file), file);
  }
}

std::vector<std::string> PickleSeeds() {
  std::string typed = kTensor;
  typed.replace(typed.find("v2"), 2, "v3").insert(typed.find("}}") + 1, "ctorch\nbfloat16\n");
  return {"\x80\2}(U\1w" + kTensor + "K\5]q\2(h\1h\2eu.",
          "\x8c\x0ctorch._utils\x8c\x12_rebuild_parameter\x93\x94(" + typed + "\x88tR.",
          "ccollections\nOrderedDict\n]](U\1k" + kTensor + "ea\x85R}U\x08_modulesg1\nsb.",
          "ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_qtensor\nI01\n)"
          "\x8a\2abG12345678tR."};
}

void CheckTokens(std::string_view input) {
  const HeaderSource file = SmallFile(input);
  CheckContents(format::ReadBin(file), file);
  CheckContents(format::ReadMegatronIndex(file), file, /*foreign_key=*/"");
  const absl::StatusOr<format::RawLayout> declared =
      format::RawLayout::Parse(input.substr(0, input.find('\n')));
  declared.ok() ? CheckContents(declared->Read(file), file) : RequireClearError(declared.status());
}

std::vector<std::string> TokenSeeds() {
  return {absl::StrCat(Little(20240520, 4), Little(1, 4), Little(2, 4), std::string(1016, '\0')),
          absl::StrCat("MMIDIDX\0\0"s, Little(1, 8), "\4", Little(1, 8), Little(1, 8), Little(5, 4),
                       Little(0, 8), Little(0, 8)),
          "uint16:-1,2:14\n123", ">M8[ns]:(1x1):17\n12345678"};
}

void CheckNetcdf(std::string_view input) {
  const HeaderSource file = SmallFile(input);
  CheckContents(format::ReadClassicNetcdf(file), file);
}

// Each version has two records of one variable, which has an attribute.
std::vector<std::string> NetcdfSeeds() {
  const auto big = [](uint64_t value, size_t bytes) {
    std::string text = Little(value, bytes);
    std::ranges::reverse(text);
    return text;
  };
  const auto file = [&big](char version) {
    const auto count = [&](uint64_t value) { return big(value, version == 5 ? 8 : 4); };
    const auto name = [&](char letter) { return count(1) + letter + "\0\0\0"s; };
    const std::string attributes =
        absl::StrCat(big(12, 4), count(1), name('a'), big(5, 4), count(1), "1234");
    const std::string header =
        absl::StrCat("CDF"s + version, count(2), big(10, 4), count(2), name('t'), count(0),
                     name('x'), count(3), attributes, big(11, 4), count(1), name('v'), count(2),
                     count(0), count(1), attributes, big(3, 4), count(8));
    return header + big(header.size() + 8, version == 1 ? 4 : 8) + std::string(24, 'x');
  };
  return {file(1), file(2), file(5)};
}

}  // namespace

void CheckContents(const absl::StatusOr<format::Contents>& contents, const HeaderSource& file,
                   std::string_view foreign_key) {
  if (!contents.ok()) return RequireClearError(contents.status());
  for (const auto& entry : contents->From()) {
    const absl::StatusOr<format::StoredTensor> tensor = contents->TensorOf(entry);
    if (!tensor.ok()) RequireClearError(tensor.status());
    if (!tensor.ok() || entry.key() == foreign_key) continue;
    const bool is_in_member = tensor->packing && tensor->packing->member;
    const HeaderSource home =
        is_in_member ? format::OpenMember(file, *tensor->packing->member) : file;
    Require(home.Require(tensor->byte_offset, tensor->ExtentBytes()).ok(),
            "the tensor lies within its file");
    if (const auto bytes = is_in_member ? home.Read(0, home.size()) : ""; !bytes.ok())
      RequireClearError(bytes.status());
  }
}

HeaderSource SmallFile(std::string_view bytes) {
  const auto read = [bytes](int64_t offset, std::span<std::byte> out) {
    Require(offset >= 0 && std::ssize(out) <= std::ssize(bytes) - offset,
            "a read is within the file");
    std::ranges::copy(BytesOf(bytes.substr(offset, out.size())), out.begin());
    return absl::OkStatus();
  };
  const auto reserve = [total = std::make_shared<int64_t>()](int64_t more) {
    return ReserveLittle((*total += more) / 16);
  };
  return {std::ssize(bytes), read, reserve};
}

Target ZipTarget() { return {"zip", CheckZip, ZipSeeds}; }
Target PickleTarget() { return {"pickle", CheckPickle, PickleSeeds}; }
Target TokensTarget() { return {"tokens", CheckTokens, TokenSeeds}; }
Target NetcdfTarget() { return {"netcdf", CheckNetcdf, NetcdfSeeds}; }

}  // namespace tensorslice::fuzz
