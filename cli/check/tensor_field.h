// One entry of a case's input_desc or output_desc.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/check/case.h"
#include "service/host/json_reader.h"

namespace opkiln::cli::check {

// A list in one of these fields makes a case of each item. All of a case's tensors step through one
// such axis together, and the axes multiply.
enum Axis : uint8_t { kFormat, kType, kShape, kRange, kDistribution, kAxes };

// A position along each axis, or a length of each.
using Steps = std::array<size_t, kAxes>;

class TensorField {
 public:
  enum class Role : uint8_t { kInput, kOutput };

  // Files are found from `folder`.
  static absl::StatusOr<TensorField> Read(const json_reader::Json& json, Role role,
                                          const std::filesystem::path& folder);

  // Raises `lengths` to those of its lists. Each has one item, or as many as the others of its
  // axis.
  absl::Status UpdateListLengths(Steps& lengths) const;

  // Empty for an omitted input.
  absl::StatusOr<std::optional<CaseTensor>> At(const Steps& steps) const;

  // Returns the item at this step of an axis, for a case's name, or nothing if there is no list.
  std::string Label(Axis axis, size_t step) const;

 private:
  // A field's items, as they would be typed on the command line.
  struct List {
    absl::string_view key;
    Axis axis;
    std::vector<std::string> items;
  };
  enum Key : uint8_t {
    kFormats,
    kOriFormats,
    kTypes,
    kShapes,
    kOriShapes,
    kTypicalShapes,
    kRanges,
    kDistributions,
  };

  // What `parse` makes of the field's item, or `absent`. An error names the field.
  template <typename T, typename Parser>
  absl::StatusOr<T> Item(Key key, const Steps& steps, Parser parse, T absent = {}) const;
  absl::StatusOr<CaseTensor> Describe(const Steps& steps) const;
  absl::StatusOr<Tensor> ReadValue(const CaseTensor& tensor) const;

  Role role_ = Role::kInput;
  std::filesystem::path folder_;
  // In the order of Key.
  std::vector<List> lists_{{"format", kFormat},     {"ori_format", kFormat},
                           {"type", kType},         {"shape", kShape},
                           {"ori_shape", kShape},   {"typical_shape", kShape},
                           {"value_range", kRange}, {"data_distribute", kDistribution}};
  std::optional<std::string> value_;
};

// The object without its nulls, which writers of case files put for what is absent.
json_reader::Json WithoutNulls(json_reader::Json json);

// A list of numbers, such as "[0.01, 0]".
absl::StatusOr<std::vector<long double>> ParseNumbers(absl::string_view text);

}  // namespace opkiln::cli::check
