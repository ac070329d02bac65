#include <algorithm>

#include "dataset.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::hdf5 {
namespace {

std::string TextOf(const Object& object, const std::string& attribute) {
  const std::vector<std::string> texts = object.attributes.TextsOf(attribute);
  return texts.size() == 1 ? texts[0] : "";
}

int64_t NumberOf(const Object& object, const std::string& attribute) {
  const std::vector<int64_t> numbers = object.attributes.IntegersOf(attribute);
  return numbers.size() == 1 ? numbers[0] : 0;
}

// Returns the type that the marks name, if there are any. Text is stored as the numbers of its
// characters, and an object as numbers that refer to the object.
std::optional<DataType> MarkedTypeOf(const Object& object) {
  const std::string of_matlab = TextOf(object, "MATLAB_class");
  const std::string of_numpy = TextOf(object, "Python.numpy.UnderlyingType");
  const bool is_coded = object.attributes.Has("MATLAB_int_decode") && of_matlab != "logical";
  if (of_matlab == "char" || is_coded || of_numpy.starts_with("str") ||
      of_numpy.starts_with("bytes"))
    throw Failure::NotServed("text that MATLAB or hdf5storage has stored as numbers");
  std::string name = of_numpy.empty() ? of_matlab : of_numpy;
  if (name.empty()) return std::nullopt;
  if (name == "logical") name = "bool";
  if (name == "single") name = "float32";
  if (name == "double" || name == "canonical empty") name = "float64";
  const absl::StatusOr<DataType> type = ParseDataType(name);
  if (type.ok() && NumberOf(object, "MATLAB_object_decode") == 0) return *type;
  throw Failure::NotServed(
      absl::StrFormat("of the %s class %s", of_numpy.empty() ? "MATLAB" : "NumPy", Quote(name)));
}

// An empty array is stored as its lengths, which MATLAB writes in the reverse of HDF5's order.
void MakeEmpty(hid_t dataset, DataType type, Object& object) {
  if (object.shape.size() != 1 || object.shape[0] > H5S_MAX_RANK)
    throw Failure(ErrorReason::kDamagedFile, "it is marked as empty, and holds no shape");
  std::vector<hsize_t> shape(object.shape[0]);
  Checked(H5Dread(dataset, H5T_NATIVE_HSIZE, H5S_ALL, H5S_ALL, H5P_DEFAULT, shape.data()));
  if (std::ranges::count(shape, 0) == 0)
    throw Failure(ErrorReason::kDamagedFile, "it is marked as empty, and its shape is not");
  if (object.attributes.Has("MATLAB_empty")) std::ranges::reverse(shape);
  object.is_unlimited.assign(shape.size(), false);
  object.shape = std::move(shape);
  object.scales.clear();
  object.storage = {Storage::Kind::kCompact, {static_cast<size_t>(ByteWidth(type)), {{type}}}};
}

}  // namespace

void ApplyMatlabMarks(hid_t dataset, Object& object) {
  DataType& served = object.storage.type.plain.served.type;
  if (IsText(served) || !object.storage.type.is_plain()) return;
  const std::optional<DataType> type = MarkedTypeOf(object);
  const bool is_marked_empty =
      NumberOf(object, "MATLAB_empty") != 0 || NumberOf(object, "Python.Empty") != 0;
  if (is_marked_empty && std::ranges::count(object.shape, 0) == 0) {
    MakeEmpty(dataset, type.value_or(DataType::kFloat64), object);
  } else if (type == DataType::kBool && served == DataType::kUint8) {
    served = DataType::kBool;
  }
}

}  // namespace tensorslice::hdf5
