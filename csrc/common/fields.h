// Lets Python pass a struct to a kernel as one object with named attributes.
#pragma once

#include <tuple>

// Put `CGL_FIELDS(a, b, c);` in a struct, after those members. bindings.cpp then fills each of them
// from the Python attribute of the same name, and None gives a struct with its defaults. A member
// can be anything that a kernel takes, such as another struct or a std::vector of them.
#define CGL_FIELDS(...)                                 \
  auto fields() { return std::tie(__VA_ARGS__); }       \
  auto fields() const { return std::tie(__VA_ARGS__); } \
  static constexpr const char* kFieldNames = #__VA_ARGS__

namespace cgl {

template <class T>
concept HasFields = requires { T::kFieldNames; };

}  // namespace cgl
