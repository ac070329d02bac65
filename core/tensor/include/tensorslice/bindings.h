// An aggregate that gains a member would break every structured binding of it. So it specialises
// BoundMembers with the members that it was released with, and a binding takes just those.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

namespace tensorslice {

// A specialisation has `kPointers`, a tuple of pointers to members.
template <typename Aggregate>
struct BoundMembers {};

template <typename T>
concept HasBoundMembers = requires { BoundMembers<T>::kPointers; };

template <size_t kPosition, typename T>
  requires HasBoundMembers<std::remove_cvref_t<T>>
constexpr auto&& get(T&& aggregate) {  // NOLINT(readability-identifier-naming): C++ names it.
  return std::forward<T>(aggregate).*
         std::get<kPosition>(BoundMembers<std::remove_cvref_t<T>>::kPointers);
}

}  // namespace tensorslice

template <tensorslice::HasBoundMembers T>
struct std::tuple_size<T> : std::tuple_size<decltype(tensorslice::BoundMembers<T>::kPointers)> {};

template <size_t kPosition, tensorslice::HasBoundMembers T>
struct std::tuple_element<kPosition, T>
    : std::remove_reference<decltype(tensorslice::get<kPosition>(std::declval<T&>()))> {};
