#include "service/onnx/stored_tensor.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/status.h"
#include "service/onnx/names.h"
#include "service/request/checks.h"

namespace opkiln::onnx {
namespace {

using Form = StoredTensor::Form;

// Memory that no device is charged for holds these while a sparse tensor is filled.
constexpr int64_t kLargestSparseParts = 256 * kMiB;

template <typename Sizes>
absl::StatusOr<TensorDesc> DescOf(DType dtype, const Sizes& sizes) {
  RETURN_IF_ERROR(CheckLimit("it", sizes.size(), kMaxRank, "axes"));
  TensorDesc desc{dtype, {sizes.begin(), sizes.end()}};
  RETURN_IF_ERROR(Validate(desc));
  return desc;
}

// Calls `visit` with the number of the field that lists elements of this dtype, and with the list.
template <typename Visit>
auto VisitList(const TensorProto& message, DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kFloat32:
      return visit(TensorProto::kFloatDataFieldNumber, message.float_data());
    case DType::kFloat64:
      return visit(TensorProto::kDoubleDataFieldNumber, message.double_data());
    case DType::kInt64:
      return visit(TensorProto::kInt64DataFieldNumber, message.int64_data());
    case DType::kUint32:
    case DType::kUint64:
      return visit(TensorProto::kUint64DataFieldNumber, message.uint64_data());
    default:
      return visit(TensorProto::kInt32DataFieldNumber, message.int32_data());
  }
}

absl::Status CheckAmount(const TensorDesc& desc, int64_t needed, int64_t given,
                         absl::string_view unit) {
  if (given == needed) return absl::OkStatus();
  return InvalidArgument(ToString(desc), " needs ", needed, " ", unit, ", but it has ", given);
}

absl::StatusOr<std::string> CheckLocation(const std::string& location) {
  constexpr size_t kLongestPath = 4096;
  if (location.empty() || location.size() > kLongestPath || !IsUtf8(location) ||
      absl::StrContains(location, '\0')) {
    return InvalidArgument("its location ", Quote(location), " is no file's name");
  }
  const std::filesystem::path path = absl::StrReplaceAll(location, {{"\\", "/"}});
  if (path.is_absolute() || std::ranges::count(path, std::filesystem::path("..")) > 0) {
    return InvalidArgument("its file ", Quote(location), " is outside the model's folder");
  }
  return path.string();
}

absl::Status LocateExternal(const TensorProto& message, StoredTensor& tensor) {
  tensor.form = Form::kBytes;
  tensor.size = tensor.desc.bytes();
  int64_t length = tensor.size;
  std::string location;
  for (const TensorProto::Entry& entry : message.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    if (!absl::SimpleAtoi(entry.value(), entry.key() == "offset" ? &tensor.offset : &length)) {
      return InvalidArgument("its ", entry.key(), " ", Quote(entry.value()), " is no number");
    }
  }
  ASSIGN_OR_RETURN(tensor.file, CheckLocation(location));
  if (length == tensor.size) return absl::OkStatus();
  return InvalidArgument("its length is ", length, ", but its shape needs ", tensor.size);
}

absl::Status LocateInModel(const TensorProto& message, StoredTensor& tensor) {
  const TensorDesc& desc = tensor.desc;
  const auto [list, listed] = VisitList(message, desc.dtype, [](int field, const auto& values) {
    return std::pair(field, values.size());
  });
  if (message.skipped().empty()) {
    return message.has_raw_data()
               ? CheckAmount(desc, desc.bytes(), std::ssize(message.raw_data()), "bytes")
               : CheckAmount(desc, desc.elements(), listed, "values");
  }
  const Payload& payload = message.skipped(0);
  const bool is_raw = payload.field() == TensorProto::kRawDataFieldNumber;
  if (message.skipped_size() > 1 || (!is_raw && (payload.field() != list || listed > 0))) {
    return InvalidArgument("its elements are not in one field that suits its type");
  }
  tensor.offset = payload.offset();
  tensor.size = payload.size();
  if (is_raw || desc.dtype == DType::kFloat32 || desc.dtype == DType::kFloat64) {
    tensor.form = Form::kBytes;
    return CheckAmount(desc, desc.bytes(), tensor.size, "bytes");
  }
  tensor.form = Form::kVarints;
  if (desc.elements() <= tensor.size && tensor.size / 10 <= desc.elements())
    return absl::OkStatus();
  return InvalidArgument(tensor.size, " bytes cannot list the values of ", ToString(desc));
}

// An element is the low bytes of its number.
void CopyFromMessage(const TensorProto& message, DType dtype, const Buffer& contents) {
  if (message.has_raw_data()) {
    message.raw_data().copy(reinterpret_cast<char*>(contents.data()), contents.size());
    return;
  }
  VisitList(message, dtype, [&](int /*field*/, const auto& values) {
    const int64_t width = SizeOf(dtype);
    for (int i = 0; i < values.size(); ++i)
      std::memcpy(contents.data() + i * width, &values[i], width);
  });
}

// A varint may span two pieces.
absl::Status ReadVarints(const StoredTensor& tensor, ModelFiles& files, const Buffer& contents) {
  const Buffer piece = Buffer::Allocate(std::min(tensor.size, 8 * kMiB));
  const int64_t width = SizeOf(tensor.desc.dtype);
  int64_t count = 0;
  uint64_t value = 0;
  unsigned shift = 0;
  for (int64_t done = 0; done < tensor.size; done += piece.size()) {
    const int64_t size = std::min(piece.size(), tensor.size - done);
    RETURN_IF_ERROR(files.Read({{tensor.file, tensor.offset + done, size, piece.data()}}));
    for (const std::byte byte : absl::MakeSpan(piece.data(), size)) {
      if (shift >= 64) return InvalidArgument("its list of values is corrupt");
      value |= (std::to_integer<uint64_t>(byte) & 0x7f) << shift;
      shift += 7;
      if (byte >= std::byte{0x80}) continue;
      if (count * width < contents.size())
        std::memcpy(contents.data() + count * width, &value, width);
      ++count;
      value = shift = 0;
    }
  }
  if (shift > 0) return InvalidArgument("its list of values is corrupt");
  return CheckAmount(tensor.desc, tensor.desc.elements(), count, "values");
}

absl::Status ReadSparse(const StoredTensor& tensor, ModelFiles& files, const Buffer& contents) {
  const TensorDesc& index_desc = tensor.parts[1].desc;
  const Buffer values = Buffer::Allocate(tensor.parts[0].desc.bytes());
  const Buffer indices = Buffer::Allocate(index_desc.bytes());
  RETURN_IF_ERROR(tensor.parts[0].Read(files, values));
  RETURN_IF_ERROR(tensor.parts[1].Read(files, indices));
  std::fill_n(contents.data(), contents.size(), std::byte{0});
  const Shape axes =
      index_desc.shape.size() == 1 ? Shape{tensor.desc.elements()} : tensor.desc.shape;
  const int64_t width = SizeOf(tensor.desc.dtype);
  const std::byte* next = indices.data();
  for (int64_t at = 0; at < values.size(); at += width) {
    int64_t position = 0;
    for (const int64_t size : axes) {
      const int64_t index = std::get<int64_t>(LoadNumber(index_desc.dtype, next));
      next += SizeOf(index_desc.dtype);
      if (index < 0 || index >= size) {
        return InvalidArgument("its index ", index, " is outside ", ToString(tensor.desc));
      }
      position = position * size + index;
    }
    std::memcpy(contents.data() + position * width, values.data() + at, width);
  }
  return absl::OkStatus();
}

}  // namespace

std::string TypeName(int64_t data_type) {
  if (data_type < 0 || data_type > TensorProto::DataType_MAX) {
    return absl::StrCat("number ", data_type);
  }
  return absl::AsciiStrToLower(
      TensorProto::DataType_Name(static_cast<TensorProto::DataType>(data_type)));
}

absl::StatusOr<DType> DTypeOf(int64_t data_type) {
  const absl::StatusOr<DType> dtype = DTypeFromOnnx(data_type);
  return dtype.ok() ? dtype : absl::UnimplementedError("the type " + TypeName(data_type));
}

absl::StatusOr<StoredTensor> StoredTensor::Of(const TensorProto& message) {
  const int type = message.data_type();
  const bool is_four_bit = type == TensorProto::INT4 || type == TensorProto::UINT4;
  ASSIGN_OR_RETURN(const DType dtype, is_four_bit ? DType::kUint8 : DTypeOf(type));
  StoredTensor tensor{.message = &message};
  ASSIGN_OR_RETURN(tensor.desc, DescOf(dtype, message.dims()));
  if (is_four_bit) {
    tensor.four_bit = FourBit{tensor.desc.shape, type == TensorProto::INT4};
    tensor.desc.shape = {CeilDiv(tensor.desc.elements(), 2)};
  }
  RETURN_IF_ERROR(message.data_location() == TensorProto::EXTERNAL
                      ? LocateExternal(message, tensor)
                      : LocateInModel(message, tensor));
  return tensor;
}

absl::StatusOr<StoredTensor> StoredTensor::Of(const SparseTensorProto& message) {
  ASSIGN_OR_RETURN(const DType dtype, DTypeOf(message.values().data_type()));
  StoredTensor tensor{.form = Form::kSparse};
  ASSIGN_OR_RETURN(tensor.desc, DescOf(dtype, message.dims()));
  ASSIGN_OR_RETURN(const StoredTensor values, Of(message.values()));
  ASSIGN_OR_RETURN(const StoredTensor indices, Of(message.indices()));
  const int64_t count = values.desc.elements();
  const Shape& places = indices.desc.shape;
  if (values.desc.shape.size() != 1 || count > tensor.desc.elements() ||
      !IsSignedInt(indices.desc.dtype) ||
      (places != Shape{count} && places != Shape{count, message.dims_size()})) {
    return InvalidArgument("the values ", ToString(values.desc), " and the indices ",
                           ToString(indices.desc), " make no sparse ", ToString(tensor.desc));
  }
  RETURN_IF_ERROR(CheckLimit("it", std::max(values.desc.bytes(), indices.desc.bytes()),
                             kLargestSparseParts, "bytes of values or indices"));
  tensor.parts = {values, indices};
  return tensor;
}

std::vector<ModelFiles::Range> StoredTensor::Ranges() const {
  std::vector<ModelFiles::Range> ranges;
  if (form == Form::kBytes || form == Form::kVarints) ranges.push_back({file, offset, size});
  for (const StoredTensor& part : parts)
    std::ranges::copy(part.Ranges(), std::back_inserter(ranges));
  return ranges;
}

absl::Status StoredTensor::Read(ModelFiles& files, const Buffer& contents) const {
  if (contents.size() == 0) return absl::OkStatus();
  if (form == Form::kBytes) return files.Read({{file, offset, size, contents.data()}});
  if (form == Form::kVarints) return ReadVarints(*this, files, contents);
  if (form == Form::kSparse) return ReadSparse(*this, files, contents);
  CopyFromMessage(*message, desc.dtype, contents);
  return absl::OkStatus();
}

}  // namespace opkiln::onnx
