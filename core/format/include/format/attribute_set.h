#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "format/stored_tensor.h"

namespace tensorslice::format {

// Gathers attributes that are arrays of numbers or of texts, as HDF5 and netCDF have them.
class AttributeSet {
 public:
  // The values are in row-major order, and fill `shape`. Complex numbers are left out.
  void AddNumbers(const std::string& name, const Shape& shape, StoredType stored,
                  std::span<const std::byte> values);
  void AddTexts(const std::string& name, const Shape& shape, std::vector<std::string> values);

  // Notes that some attribute is beyond kMaxAttributeBytes.
  void MarkTooLarge() { is_too_large_ = true; }

  bool Has(const std::string& name) const { return attributes_.contains(name); }

  // Both return nothing unless the attribute has that kind of values.
  std::vector<std::string> TextsOf(const std::string& name) const;
  std::vector<int64_t> IntegersOf(const std::string& name) const;

  void Erase(std::initializer_list<const char*> names);

  // Gives the attributes as netCDF's readers do: an array of one value as that value, and texts
  // without their NULs. Otherwise texts are arrays like the others, of the type "str".
  void ReadAsNetcdf();

  // Returns labels without dimension names.
  Labels ToLabels() const;

 private:
  struct Attribute {
    Shape shape;
    std::optional<DataType> type;     // Texts have none.
    std::vector<std::string> values;  // Numbers are spelled as in JSON.
  };

  std::map<std::string, Attribute> attributes_;
  bool is_too_large_ = false;
  bool is_netcdf_ = false;
};

}  // namespace tensorslice::format
