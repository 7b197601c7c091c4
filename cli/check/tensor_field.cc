#include "cli/check/tensor_field.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "cli/common/io/files.h"
#include "cli/common/tensors/description.h"
#include "cli/common/tensors/literal.h"
#include "cli/common/tensors/npy.h"
#include "kernels/tensor/layout.h"

namespace opkiln::cli::check {
namespace {

using json_reader::Json;
using json_reader::TextOf;
using json_reader::Within;

// How case files mark an omitted optional input.
absl::StatusOr<bool> IsUndefined(absl::string_view text) {
  return absl::EndsWithIgnoreCase(text, "undefined") || absl::EndsWithIgnoreCase(text, "reserved");
}

bool IsDynamic(const Shape& shape) {
  return std::ranges::any_of(shape, [](int64_t size) { return size == -1 || size == -2; });
}

absl::StatusOr<Range> ParseRange(absl::string_view text, DType dtype) {
  ASSIGN_OR_RETURN(const std::vector<long double> ends, ParseNumbers(text));
  if (ends.size() != 2 || !std::isfinite(ends[1] - ends[0]) || ends[0] > ends[1]) {
    return InvalidArgument("expected [low, high], but found ", Quote(text));
  }
  return ClipToDType({ends[0], ends[1]}, dtype);
}

absl::StatusOr<Tensor> Repeat(const Tensor& element, const TensorDesc& desc) {
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(desc));
  for (int64_t at = 0; at < tensor.data.size(); at += element.data.size()) {
    std::memcpy(tensor.data.data() + at, element.data.data(), element.data.size());
  }
  return tensor;
}

// Infers the original shape of a blocked tensor, assuming that it has no padding.
absl::StatusOr<TensorDesc> WithoutPadding(const TensorDesc& desc, Format format, Format original) {
  const Shape& s = desc.shape;
  if (format == Format::kNc1hwc0 && s.size() == 5) {
    return InFormat({desc.dtype, {s[0], s[1] * s[4], s[2], s[3]}}, original);
  }
  if (format == Format::kNdc1hwc0 && s.size() == 6) {
    return InFormat({desc.dtype, {s[0], s[2] * s[5], s[1], s[3], s[4]}}, original);
  }
  if (format != Format::kFractalNz || s.size() < 4) {
    return InvalidArgument("ori_shape: it is missing, and does not follow from ", ToString(s),
                           " in ", Name(format));
  }
  Shape shape(s.begin(), s.end() - 4);
  shape.insert(shape.end(), {s.end()[-3] * s.end()[-2], s.end()[-4] * s.back()});
  return TensorDesc{desc.dtype, shape};
}

// Ascend blocks a vector, such as a bias, as the channels of one pixel.
Shape AsChannels(int64_t size, Format format) {
  Shape shape{1, 1, 1, 1};
  shape[std::min(ChannelAxis(format), shape.size() - 1)] = size;
  return shape;
}

// The elements alone, as NumPy's tofile writes them.
absl::StatusOr<Tensor> ReadRaw(const std::string& path, const TensorDesc& desc) {
  ASSIGN_OR_RETURN(const ByteSource source, OpenForReading(path));
  ASSIGN_OR_RETURN(Buffer bytes, source(desc.bytes() + 1));
  if (bytes.size() == desc.bytes()) return Tensor{desc, std::move(bytes)};
  return InvalidArgument(ToString(desc), " takes ", desc.bytes(), " bytes, but the file has ",
                         bytes.size() > desc.bytes() ? "more" : absl::StrCat(bytes.size()));
}

}  // namespace

Json WithoutNulls(Json json) {
  if (!json.is_object()) return json;
  for (auto item = json.begin(); item != json.end();) {
    item = item->is_null() ? json.erase(item) : std::next(item);
  }
  return json;
}

absl::StatusOr<std::vector<long double>> ParseNumbers(absl::string_view text) {
  ASSIGN_OR_RETURN(const Literal list, ParseLiteral(text));
  if (list.shape.size() > 1) return InvalidArgument("expected numbers, but found ", Quote(text));
  std::vector<long double> numbers;
  numbers.reserve(list.elements.size());
  // A long double holds every 64-bit integer exactly, which a double does not.
  for (const std::string& item : list.elements)
    numbers.push_back(std::strtold(item.c_str(), nullptr));
  return numbers;
}

absl::StatusOr<TensorField> TensorField::Read(const Json& json, Role role,
                                              const std::filesystem::path& folder) {
  TensorField field;
  field.role_ = role;
  field.folder_ = folder;
  const auto ignore = [](const Json&) { return absl::OkStatus(); };
  const auto read_value = [&](const Json& value) {
    field.value_ = TextOf(value);
    return value.is_object() ? json_reader::Expected("values or a file's path", value)
                             : absl::OkStatus();
  };
  json_reader::Keys keys{
      {"name", ignore}, {"is_const", ignore}, {"shape_range", ignore}, {"value", read_value}};
  for (List& list : field.lists_) {
    keys[std::string(list.key)] = [&list](const Json& items) {
      if (!list.items.empty()) return InvalidArgument(list.key, " comes twice");
      const bool of_numbers = list.axis == kShape || list.axis == kRange;
      const bool is_one =
          !items.is_array() || (of_numbers && (items.empty() || !items[0].is_array()));
      for (const Json& item : is_one ? Json::array({items}) : items)
        list.items.push_back(TextOf(item));
      return list.items.empty() ? InvalidArgument("the list is empty") : absl::OkStatus();
    };
  }
  keys["origin_format"] = keys["ori_format"];
  keys["origin_shape"] = keys["ori_shape"];
  keys["dtype"] = keys["type"];
  RETURN_IF_ERROR(json_reader::ReadObject(WithoutNulls(json), keys));
  return field;
}

absl::Status TensorField::UpdateListLengths(Steps& lengths) const {
  for (const List& list : lists_) {
    size_t& length = lengths[list.axis];
    if (list.items.size() > 1 && length > 1 && list.items.size() != length) {
      return InvalidArgument(list.key, ": it lists ", list.items.size(),
                             ", but an earlier list has ", length,
                             "; they pair up, so give as many, or one");
    }
    length = std::max(length, list.items.size());
  }
  return absl::OkStatus();
}

std::string TensorField::Label(Axis axis, size_t step) const {
  const auto varies = [axis](const List& list) {
    return list.axis == axis && list.items.size() > 1;
  };
  const auto list = std::ranges::find_if(lists_, varies);
  if (list == lists_.end()) return "";
  const std::string& text = list->items[step];
  if (const auto dtype = ParseDType(text); axis == kType && dtype.ok())
    return std::string(Name(*dtype));
  if (const auto format = ParseFormat(text); axis == kFormat && format.ok())
    return std::string(Name(*format));
  return absl::AsciiStrToLower(text);
}

template <typename T, typename Parser>
absl::StatusOr<T> TensorField::Item(Key key, const Steps& steps, Parser parse, T absent) const {
  const List& list = lists_[key];
  if (list.items.empty()) return absent;
  auto item =
      parse(absl::StripAsciiWhitespace(list.items[list.items.size() > 1 ? steps[list.axis] : 0]));
  if (!item.ok()) return WithContext(list.key, item.status());
  return T(*std::move(item));
}

absl::StatusOr<CaseTensor> TensorField::Describe(const Steps& steps) const {
  if (lists_[kTypes].items.empty()) return InvalidArgument("type: it is missing");
  CaseTensor tensor;
  TensorDesc& desc = tensor.desc;
  ASSIGN_OR_RETURN(desc.dtype, Item<DType>(kTypes, steps, ParseDType));
  ASSIGN_OR_RETURN(const Format format, Item<Format>(kFormats, steps, ParseFormat));
  ASSIGN_OR_RETURN(const Format ori_format, Item<Format>(kOriFormats, steps, ParseFormat));
  ASSIGN_OR_RETURN(desc.shape, Item<Shape>(kShapes, steps, ParseShape));
  ASSIGN_OR_RETURN(Shape ori_shape, Item<Shape>(kOriShapes, steps, ParseShape));
  if (IsDynamic(desc.shape)) {
    ASSIGN_OR_RETURN(desc.shape, Item(kTypicalShapes, steps, ParseShape, desc.shape));
  }
  tensor.has_shape = !lists_[kShapes].items.empty() && !IsDynamic(desc.shape);
  if (!tensor.has_shape) {
    if (role_ == Role::kOutput) return CaseTensor{{desc.dtype}, false};
    return InvalidArgument(
        "shape: ", desc.shape.empty() ? "it is missing" : "it is dynamic, so give a typical_shape");
  }
  RETURN_IF_ERROR(Within("shape", Validate(desc)));
  tensor.written_format = format;
  tensor.written_ori_shape = ori_shape;
  if (format == Format::kNc1hwc0 && ori_shape.size() == 1) {
    const bool is_original = desc.shape == ori_shape;
    ori_shape = AsChannels(ori_shape[0], ori_format);
    if (is_original) desc.shape = ori_shape;
  }
  if (!IsBlocked(format)) {
    // Case files often give a bias its image's format, so a format of another rank is ignored.
    if (Validate({desc.dtype, desc.shape, format}).ok()) desc.format = format;
  } else if (ori_shape.empty()) {
    ASSIGN_OR_RETURN(const TensorDesc unpadded, WithoutPadding(desc, format, ori_format));
    desc = {desc.dtype, desc.shape, format, unpadded.shape, ori_format};
  } else if (desc.shape == ori_shape) {
    // A case may give one plain shape for a list of formats, so the blocked shape is derived here.
    desc.format = ori_format;
    RETURN_IF_ERROR(Within("ori_format", Validate(desc)));
    const absl::StatusOr<TensorDesc> blocked = InFormat(desc, format);
    RETURN_IF_ERROR(Within("format", blocked.status()));
    desc = *blocked;
  } else {
    desc = {desc.dtype, desc.shape, format, ori_shape, ori_format};
  }
  RETURN_IF_ERROR(Within("format", Validate(desc)));
  return tensor;
}

absl::StatusOr<Tensor> TensorField::ReadValue(const CaseTensor& tensor) const {
  const TensorDesc& desc = tensor.desc;
  const absl::StatusOr<Literal> literal = ParseLiteral(*value_);
  const std::string path = folder_ / *value_;
  Tensor value;
  if (literal.ok() || absl::StartsWith(*value_, "[")) {
    RETURN_IF_ERROR(literal.status());
    ASSIGN_OR_RETURN(value, ToTensor(*literal, desc.dtype));
    if (literal->shape.empty() && tensor.has_shape) return Repeat(value, desc);
  } else if (absl::EndsWithIgnoreCase(path, ".npy")) {
    ASSIGN_OR_RETURN(value, ReadNpy(path));
  } else {
    if (!tensor.has_shape) return InvalidArgument("a file that is no .npy needs the shape");
    const absl::StatusOr<Tensor> raw = ReadRaw(path, desc);
    return raw.ok() ? raw : WithContext(Quote(path), raw.status());
  }
  if (!tensor.has_shape) return value;
  const bool is_flat = value.desc.shape.size() <= 1 && value.desc.elements() == desc.elements();
  // An exact answer may well be wider than the result.
  const bool dtype_suits = value.desc.dtype == desc.dtype || role_ == Role::kOutput;
  if (!dtype_suits || !(is_flat || value.desc.shape == desc.shape)) {
    return InvalidArgument("it is ", ToString(value.desc), ", but the tensor is ", ToString(desc));
  }
  value.desc = {value.desc.dtype, desc.shape, desc.format, desc.ori_shape, desc.ori_format};
  return value;
}

absl::StatusOr<std::optional<CaseTensor>> TensorField::At(const Steps& steps) const {
  if (role_ == Role::kInput &&
      (*Item<bool>(kTypes, steps, IsUndefined) || *Item<bool>(kFormats, steps, IsUndefined))) {
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(CaseTensor tensor, Describe(steps));
  const auto parse_range = [&](absl::string_view text) {
    return ParseRange(text, tensor.desc.dtype);
  };
  ASSIGN_OR_RETURN(tensor.random.range, Item<std::optional<Range>>(kRanges, steps, parse_range));
  ASSIGN_OR_RETURN(tensor.random.distribution,
                   Item<const Distribution*>(kDistributions, steps, FindDistribution));
  if (!value_) return tensor;
  absl::StatusOr<Tensor> value = ReadValue(tensor);
  RETURN_IF_ERROR(Within("value", value.status()));
  tensor.value = *std::move(value);
  return tensor;
}

}  // namespace opkiln::cli::check
