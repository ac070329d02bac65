// What HDF5's types are served as.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "format/element_type.h"
#include "library.h"

namespace tensorslice::hdf5 {

// A number or a text as it is served. Unicode has a variable length.
struct PlainType {
  format::StoredType served;
  bool is_converted = false;  // Whether the file has other bits than those that are served.
};

// Any type, as a tree. An array has one member, with a shape and no name.
struct Type {
  bool is_plain() const { return members.empty() && refusal.empty(); }

  size_t bytes = 0;
  PlainType plain;      // Its `is_converted` holds for all members too.
  std::string refusal;  // If not empty, says why the type is not served.
  std::vector<Type> members;

  // Only for a member.
  std::string name;
  size_t offset = 0;
  std::vector<hsize_t> shape;
};

// Whether the type is an array, or a compound that is no complex number.
bool HasMembers(hid_t type);

std::string NameOfMember(hid_t type, unsigned member);
std::vector<hsize_t> ShapeOfArray(hid_t type);

// Throws unless the type is served. It must have no members.
PlainType PlainTypeOf(hid_t type);

Type TypeOf(hid_t type, int depth = 0);

// Returns the type to read a plain type as. Text stays fixed or variable, as it is in the file.
Id MemoryTypeOf(hid_t type);

// Returns bytes that equal types share, or nothing for a type that netCDF has.
std::string EncodeIfUnknownToNetcdf(hid_t type);

}  // namespace tensorslice::hdf5
