#include "service/request/field_limits.h"

#include <algorithm>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format.h"
#include "kernels/tensor/status.h"
#include "proto/limits.h"
#include "service/device/rejection.h"

namespace opkiln {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormat;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::ZeroCopyInputStream;

// No message takes more than this many times its size when it is parsed.
constexpr int64_t kGreatestGrowth = 128;

// Walks a message's bytes, and adds up what protobuf would build from them.
class FieldCounter {
 public:
  FieldCounter(ZeroCopyInputStream& message, int64_t most_field_bytes)
      : in_(&message), most_field_bytes_(most_field_bytes) {}

  // False if the bytes are malformed, or pass a limit.
  bool Walk(const Descriptor& type, int size) {
    const int64_t end = int64_t{in_.CurrentPosition()} + size;
    while (in_.CurrentPosition() < end) {
      if (!WalkField(type) || has_too_many_fields() || has_too_many_numbers()) return false;
    }
    return in_.CurrentPosition() == end;
  }

  bool has_too_many_fields() const { return field_bytes_ > most_field_bytes_; }
  bool has_too_many_numbers() const { return number_bytes_ > wire::kMaxMessageBytes; }

 private:
  // What a text or an unknown field takes, beside its contents.
  static constexpr int kTextBytes = 48;

  static int SizeOfNumber(const FieldDescriptor& field) {
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_BOOL:
        return 1;
      case FieldDescriptor::CPPTYPE_INT64:
      case FieldDescriptor::CPPTYPE_UINT64:
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return 8;
      default:
        return 4;
    }
  }

  bool WalkField(const Descriptor& type) {
    const uint32_t tag = in_.ReadTag();
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const WireFormatLite::WireType form = WireFormatLite::GetTagWireType(tag);
    // No message here has a group, and one could hide any number of fields.
    if (form == WireFormatLite::WIRETYPE_START_GROUP) return false;
    const bool is_list = field != nullptr && field->is_packable();
    const auto own_form = field != nullptr ? WireFormat::WireTypeForFieldType(field->type())
                                           : WireFormatLite::WIRETYPE_START_GROUP;
    if (form != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (form != own_form) field_bytes_ += kTextBytes;
      if (form == own_form && is_list) number_bytes_ += SizeOfNumber(*field);
      return WireFormatLite::SkipField(&in_, tag);
    }
    int size = 0;
    if (!in_.ReadVarintSizeAsInt(&size)) return false;
    field_bytes_ += kTextBytes;
    if (const Descriptor* nested = field != nullptr ? field->message_type() : nullptr) {
      field_bytes_ += int64_t{16} * nested->field_count();
      // Graphs nest, and protobuf itself goes no deeper than this.
      const bool is_valid = in_.IncrementRecursionDepth() && Walk(*nested, size);
      in_.DecrementRecursionDepth();
      return is_valid;
    }
    if (is_list && own_form == WireFormatLite::WIRETYPE_VARINT) return WalkVarints(*field, size);
    return in_.Skip(size);
  }

  bool WalkVarints(const FieldDescriptor& field, int size) {
    while (size > 0) {
      const void* data = nullptr;
      int count = 0;
      if (!in_.GetDirectBufferPointer(&data, &count)) return false;
      count = std::min(count, size);
      const auto ends_varint = [](uint8_t byte) { return byte < 0x80; };
      const auto* bytes = static_cast<const uint8_t*>(data);
      number_bytes_ += SizeOfNumber(field) * std::count_if(bytes, bytes + count, ends_varint);
      if (!in_.Skip(count)) return false;
      size -= count;
    }
    return true;
  }

  CodedInputStream in_;
  const int64_t most_field_bytes_;
  int64_t field_bytes_ = 0;
  int64_t number_bytes_ = 0;
};

}  // namespace

bool IsTooShortToCheck(int64_t size) { return size * kGreatestGrowth <= FieldLimit().bytes; }

absl::Status CheckFields(ZeroCopyInputStream& message, int64_t size, const Descriptor& type,
                         FieldLimit limit) {
  FieldCounter counter(message, limit.bytes + limit.growth * size);
  if (counter.Walk(type, static_cast<int>(size))) return absl::OkStatus();
  if (counter.has_too_many_fields()) {
    return Reject(Rejection::kTooLarge,
                  absl::StrCat("a message of ", FormatBytes(size), " has too many fields"));
  }
  if (counter.has_too_many_numbers()) {
    return Reject(Rejection::kTooLarge,
                  absl::StrCat("a message's lists of numbers would take over ",
                               FormatBytes(wire::kMaxMessageBytes), ", so send tensors as bytes"));
  }
  return InvalidArgument("a message is not a valid ", type.full_name());
}

}  // namespace opkiln
