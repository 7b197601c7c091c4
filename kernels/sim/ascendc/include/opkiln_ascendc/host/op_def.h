// OpDef, by which host code registers an operator's signature and its functions.
//
// With OP_ADD, a build needs no OP.json. The entry is then the source's only kernel, or else the
// operator's name in snake case. InferDataType is not called, and DYNAMIC inputs are refused.
#pragma once

#include <deque>
#include <optional>
#include <sstream>

#include "contexts.h"

namespace opkiln_ascendc {

using TilingFunction = ge::graphStatus (*)(gert::TilingContext*);
using ShapeFunction = ge::graphStatus (*)(gert::InferShapeContext*);

inline TilingFunction tiling_function = nullptr;
inline ShapeFunction shape_function = nullptr;
// In the form of OP.json.
inline std::string operator_description;

// What IMPL_OP and its kin give.
struct Implementation {
  Implementation& Tiling(TilingFunction function, size_t /*most_bytes*/ = 0) {
    return tiling_function = function, *this;
  }
  Implementation& InferShape(ShapeFunction function) { return shape_function = function, *this; }
  template <typename Function>
  Implementation& InferDataType(Function) {
    return *this;
  }
};

template <typename T>
std::string JsonOf(const T& value) {
  std::ostringstream text;
  text.precision(9);
  text << value;
  return text.str();
}

inline std::string JsonOf(const std::string& value) {
  std::string text = "\"";
  for (const char c : value) text += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return text + '"';
}

template <typename Items, typename Format>
std::string JsonOfEach(const Items& items, Format format) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + format(item);
  return "[" + text + "]";
}

template <typename T>
std::string JsonOf(const std::vector<T>& items) {
  return JsonOfEach(items, [](const T& item) { return JsonOf(item); });
}

}  // namespace opkiln_ascendc

// A call that only matters to the device's toolchain.
#define OPKILN_IGNORED(Class, Name) \
  template <typename... Arguments>  \
  Class& Name(Arguments&&...) {     \
    return *this;                   \
  }

namespace ops {

enum Option { IGNORE, OPTIONAL, REQUIRED, DYNAMIC };

struct OpParamDef {
  OpParamDef& ParamType(Option given) { return option = given, *this; }
  OpParamDef& DataType(std::vector<ge::DataType> given) { return dtypes = std::move(given), *this; }
  OpParamDef& DataTypeList(std::vector<ge::DataType> given) { return DataType(std::move(given)); }
  OpParamDef& Format(std::vector<ge::Format>) { return *this; }
  OpParamDef& FormatList(std::vector<ge::Format>) { return *this; }
  OpParamDef& UnknownShapeFormat(std::vector<ge::Format>) { return *this; }
  OpParamDef& InitValue(uint64_t value) { return starts_as_zeros = value == 0, *this; }
  OPKILN_IGNORED(OpParamDef, AutoContiguous)
  OPKILN_IGNORED(OpParamDef, IgnoreContiguous)
  OPKILN_IGNORED(OpParamDef, ValueDepend)

  std::string name;
  Option option = REQUIRED;
  std::vector<ge::DataType> dtypes;
  bool starts_as_zeros = false;
};

struct OpAttrDef {
  OpAttrDef& AttrType(Option) { return *this; }
  OPKILN_IGNORED(OpAttrDef, Version)

#define OPKILN_ATTRIBUTE(Name, json_type, ...)                    \
  OpAttrDef& Name() { return type = json_type, *this; }           \
  OpAttrDef& Name(const __VA_ARGS__& value) {                     \
    return default_value = opkiln_ascendc::JsonOf(value), Name(); \
  }
  OPKILN_ATTRIBUTE(Int, "int", int64_t)
  OPKILN_ATTRIBUTE(Float, "float", float)
  OPKILN_ATTRIBUTE(Bool, "bool", bool)
  OPKILN_ATTRIBUTE(String, "string", std::string)
  OPKILN_ATTRIBUTE(ListInt, "list_int", std::vector<int64_t>)
  OPKILN_ATTRIBUTE(ListFloat, "list_float", std::vector<float>)
#undef OPKILN_ATTRIBUTE

  std::string name, type, default_value;
};

struct OpAICoreConfig {
  OpParamDef& Input(const char*) { return unused; }
  OpParamDef& Output(const char*) { return unused; }
  OPKILN_IGNORED(OpAICoreConfig, DynamicCompileStaticFlag)
  OPKILN_IGNORED(OpAICoreConfig, DynamicFormatFlag)
  OPKILN_IGNORED(OpAICoreConfig, DynamicRankSupportFlag)
  OPKILN_IGNORED(OpAICoreConfig, DynamicShapeSupportFlag)
  OPKILN_IGNORED(OpAICoreConfig, NeedCheckSupportFlag)
  OPKILN_IGNORED(OpAICoreConfig, PrecisionReduceFlag)
  OPKILN_IGNORED(OpAICoreConfig, ExtendCfgInfo)

  OpParamDef unused;
};

struct OpAICoreDef {
  OpAICoreDef& SetTiling(opkiln_ascendc::TilingFunction function) {
    return opkiln_ascendc::tiling_function = function, *this;
  }
  OPKILN_IGNORED(OpAICoreDef, AddConfig)
  OPKILN_IGNORED(OpAICoreDef, SetCheckSupport)
};

class OpDef {
 public:
  explicit OpDef(const char* name) : name_(name) {}

  OpParamDef& Input(const char* name) { return Named(inputs_, name); }
  OpParamDef& Output(const char* name) { return Named(outputs_, name); }
  OpAttrDef& Attr(const char* name) { return Named(attributes_, name); }
  OpAICoreDef& AICore() { return core_; }
  OpDef& SetInferShape(opkiln_ascendc::ShapeFunction function) {
    return opkiln_ascendc::shape_function = function, *this;
  }
  OPKILN_IGNORED(OpDef, SetInferDataType)

  // Leaves its signature in operator_description.
  bool Register() const {
    using opkiln_ascendc::JsonOf, opkiln_ascendc::JsonOfEach;
    const std::vector<size_t> variants = Variants();
    const auto tensor = [&](const OpParamDef& def) {
      const std::string dtypes = JsonOfEach(
          variants, [&](size_t variant) { return JsonOf(std::string(DTypeIn(def, variant))); });
      return R"({"name": )" + JsonOf(def.name) + R"(, "dtype": )" + dtypes +
             (def.option == DYNAMIC ? R"(, "dynamic": true)" : "");
    };
    const auto input = [&](const OpParamDef& def) {
      return tensor(def) + (def.option == OPTIONAL ? R"(, "optional": true})" : "}");
    };
    const auto output = [&](const OpParamDef& def) {
      return tensor(def) + (def.starts_as_zeros ? R"(, "initial": "zeros"})" : "}");
    };
    const auto attribute = [](const OpAttrDef& def) {
      return R"({"name": )" + JsonOf(def.name) + R"(, "type": )" + JsonOf(def.type) +
             (def.default_value.empty() ? "" : R"(, "default": )" + def.default_value) + "}";
    };
    opkiln_ascendc::operator_description = R"({"name": )" + JsonOf(name_) + R"(, "inputs": )" +
                                           JsonOfEach(inputs_, input) + R"(, "outputs": )" +
                                           JsonOfEach(outputs_, output) + R"(, "attrs": )" +
                                           JsonOfEach(attributes_, attribute) + "}";
    return true;
  }

 private:
  template <typename Def>
  static Def& Named(std::deque<Def>& defs, const char* name) {
    const auto found = std::ranges::find(defs, name, &Def::name);
    return found != defs.end() ? *found : defs.emplace_back(Def{name});
  }

  // Empty for one that opkiln lacks.
  static std::string_view DTypeIn(const OpParamDef& def, size_t variant) {
    if (def.dtypes.empty()) return "";
    return opkiln_ascendc::FindDType(&opkiln_ascendc::DTypeRow::dtype,
                                     def.dtypes[variant % def.dtypes.size()])
        .name;
  }

  // The positions in the lists of dtypes, but for those that differ only in a format, and those
  // with a dtype that opkiln lacks.
  std::vector<size_t> Variants() const {
    std::deque<OpParamDef> all = inputs_;
    all.insert(all.end(), outputs_.begin(), outputs_.end());
    size_t count = 0;
    for (const OpParamDef& def : all) count = std::max(count, def.dtypes.size());
    std::vector<size_t> variants;
    for (size_t next = 0; next < count; ++next) {
      const auto is_same = [&](size_t kept) {
        return std::ranges::all_of(
            all, [&](const OpParamDef& def) { return DTypeIn(def, kept) == DTypeIn(def, next); });
      };
      const bool is_known = std::ranges::all_of(
          all, [&](const OpParamDef& def) { return !DTypeIn(def, next).empty(); });
      if (is_known && std::ranges::none_of(variants, is_same)) variants.push_back(next);
    }
    return variants;
  }

  std::string name_;
  std::deque<OpParamDef> inputs_, outputs_;
  std::deque<OpAttrDef> attributes_;
  OpAICoreDef core_;
};

}  // namespace ops

#undef OPKILN_IGNORED

#define OP_ADD(Op, ...) static const bool opkiln_added_##Op = Op(#Op).Register()
#define IMPL_OP(Op) static auto opkiln_implemented_##Op = opkiln_ascendc::Implementation()
#define IMPL_OP_OPTILING(Op) IMPL_OP(Op##_tiling)
#define IMPL_OP_INFERSHAPE(Op) IMPL_OP(Op##_shape)
