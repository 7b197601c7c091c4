// BEGIN_TILING_DATA_DEF and its kin. They make a plain struct, and note its fields so that
// `opkiln plugin build` can declare the same struct for the kernel.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "../library_tilings.h"

namespace opkiln_ascendc {

inline std::string tiling_declarations;
inline std::vector<std::string> registered_tilings, nested_tilings;
inline std::string last_tiling;

template <typename T>
std::string TypeName() {
  if constexpr (std::is_class_v<T>) {
    return nested_tilings.emplace_back(T::kName);
  } else if constexpr (std::is_same_v<T, bool>) {
    return "bool";
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? "float" : "double";
  } else {
    return (std::is_signed_v<T> ? "int" : "uint") + std::to_string(8 * sizeof(T)) + "_t";
  }
}

inline bool Declare(const std::string& text) { return tiling_declarations += text, true; }

}  // namespace opkiln_ascendc

#define BEGIN_TILING_DATA_DEF(Name)         \
  struct Name {                             \
    OPKILN_TILING_STRUCT(Name)              \
    static inline const bool opkiln_begun = \
        (opkiln_ascendc::last_tiling = #Name, opkiln_ascendc::Declare("struct " #Name " {"));

#define OPKILN_DECLARE_FIELD(Type, name, extent) \
  static inline const bool opkiln_has_##name =   \
      opkiln_ascendc::Declare(opkiln_ascendc::TypeName<Type>() + " " #name + extent + ";");

#define TILING_DATA_FIELD_DEF(Type, name) \
  OPKILN_TILING_FIELD(Type, name)         \
  OPKILN_DECLARE_FIELD(Type, name, "")

#define TILING_DATA_FIELD_DEF_STRUCT(Type, name) \
  Type name;                                     \
  OPKILN_DECLARE_FIELD(Type, name, "")

#define TILING_DATA_FIELD_DEF_ARR(Type, count, name)                                     \
  Type name[count] = {};                                                                 \
  void set_##name(const Type* values) { __builtin_memmove(name, values, sizeof(name)); } \
  Type* get_##name() { return name; }                                                    \
  OPKILN_DECLARE_FIELD(Type, name, "[" + std::to_string(count) + "]")

#define END_TILING_DATA_DEF                                              \
  static inline const bool opkiln_ended = opkiln_ascendc::Declare("};"); \
  }                                                                      \
  ;

#define REGISTER_TILING_DATA_CLASS(Op, Name) \
  inline const bool opkiln_registered_##Op = \
      (opkiln_ascendc::registered_tilings.push_back(#Name), true);
