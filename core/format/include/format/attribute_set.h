#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/stored_tensor.h"

namespace tensorslice::format {

// Returns one number as JSON. A complex number is a list of its two parts.
std::string SpellNumber(StoredType stored, std::span<const std::byte> number);

// Gathers attributes that are typed arrays, as HDF5 and netCDF have them.
class AttributeSet {
 public:
  // The values are in row-major order, and fill `shape`.
  void AddNumbers(const std::string& name, const Shape& shape, StoredType stored,
                  std::span<const std::byte> values);
  void AddTexts(const std::string& name, const Shape& shape, std::vector<std::string> values);
  void AddJson(const std::string& name, const Shape& shape, std::string_view type_name,
               std::vector<std::string> values);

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
    bool is_text() const { return type_name == NameOf(DataType::kUnicode); }

    Shape shape;
    std::string type_name;
    std::vector<std::string> values;  // All but texts are JSON.
  };

  std::map<std::string, Attribute> attributes_;
  bool is_too_large_ = false;
  bool is_netcdf_ = false;
};

}  // namespace tensorslice::format
