// How a kernel's entry gets its arguments.
#pragma once

#include <tuple>

#include "tensors.h"

// `opkiln plugin build` defines OpkilnTilingData, from OP.json or from the host code.
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(OpkilnTilingData, name, address)
#define REGISTER_TILING_DEFAULT(Struct) using OpkilnTilingData = Struct
#define REGISTER_TILING_FOR_TILINGKEY(condition, Struct) static_assert(true)
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
  Struct name = opkiln_ascendc::LoadTiling<Struct>(address)
#define GET_TILING_DATA_MEMBER(Struct, member, name, address) \
  auto name = opkiln_ascendc::LoadTiling<Struct>(address).member

// Where OP.json lists the tiling's fields, the build defines this as their size.
#ifndef OPKILN_TILING_BYTES
#define OPKILN_TILING_BYTES sizeof(Struct)
#endif

// The simulated device keeps no part of the workspace for itself.
inline GM_ADDR GetSysWorkSpacePtr() { return opkiln_ascendc::host->workspace; }

namespace AscendC {

using ::GetSysWorkSpacePtr;
inline GM_ADDR GetUserWorkspace(GM_ADDR workspace) { return workspace; }
inline void SetSysWorkspace(GM_ADDR) {}
inline void SetSysWorkspaceForce(GM_ADDR) {}

}  // namespace AscendC

namespace opkiln_ascendc {

template <typename T>
T Load(const void* address) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), address, sizeof(T));
  return value;
}

template <typename Struct>
Struct LoadTiling(const void* address, OPKILN_SITE) {
  static_assert(sizeof(Struct) == OPKILN_TILING_BYTES,
                "this struct's size differs from that of the tiling fields in OP.json");
  return GetValue<Struct>(site, Global{address, 0}, "GET_TILING_DATA");
}

template <typename T>
inline constexpr bool kIsFloat =
    std::is_floating_point_v<T> || std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t>;

template <typename T>
inline constexpr bool kIsScalar = kIsFloat<T> || std::is_integral_v<T> || std::is_enum_v<T>;

template <typename Function>
struct Signature;

// Pointers take the addresses in order, numbers take the scalars, and a struct the tiling data.
template <typename... Parameters>
struct Signature<void (*)(Parameters...)> {
  static constexpr int kAddresses = (0 + ... + std::is_pointer_v<Parameters>);
  static constexpr int kScalars = (0 + ... + kIsScalar<Parameters>);
  static constexpr int kStructs = sizeof...(Parameters) - kAddresses - kScalars;
  static constexpr size_t kStructBytes =
      (0 + ... + (std::is_pointer_v<Parameters> || kIsScalar<Parameters> ? 0 : sizeof(Parameters)));

  // Integers may differ in their sign. An absent parameter passes, and is left to the count.
  template <typename T>
  static constexpr bool ScalarIs(int index) {
    bool matches = true;
    ((kIsScalar<Parameters> && index-- == 0 &&
      (matches = kIsFloat<T> || kIsFloat<Parameters> ? std::is_same_v<T, Parameters>
                                                     : sizeof(T) == sizeof(Parameters))),
     ...);
    return matches;
  }

  static void Call(void (*entry)(Parameters...), PluginArguments arguments, Site site) {
    const auto take = [&](auto* kind) {
      using T = std::remove_pointer_t<decltype(kind)>;
      if constexpr (std::is_pointer_v<T>) {
        return static_cast<T>(*arguments.addresses++);
      } else if constexpr (kIsScalar<T>) {
        return Load<T>(arguments.scalars++);
      } else {
        return GetValue<T>(site, Global{arguments.tiling, 0}, "the entry");
      }
    };
    // Braces take them from left to right.
    std::apply(entry, std::tuple<Parameters...>{take(static_cast<Parameters*>(nullptr))...});
  }
};

}  // namespace opkiln_ascendc
