#include "service/rpc/message_limits.h"

#include <zlib.h>

#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "kernels/tensor/status.h"
#include "proto/frame.h"
#include "service/device/rejection.h"

namespace opkiln::rpc {
namespace {

using MessageType = google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormat;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

constexpr int64_t kFreeFieldBytes = 16 * kMiB;
// No message takes more than this many times its size when it is parsed.
constexpr int64_t kGreatestGrowth = 128;

// gRPC promises that a ByteBuffer is laid out as a pointer to its C buffer, and has no other way to
// tell.
bool IsCompressed(const grpc::ByteBuffer& message) {
  const grpc_byte_buffer* buffer = reinterpret_cast<grpc_byte_buffer* const&>(message);
  return buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

// Stops once the result has over `most_bytes`.
absl::Status Inflate(grpc::ByteBuffer& message, int64_t most_bytes) {
  constexpr int kGzipOrDeflate = MAX_WBITS + 32;
  z_stream stream{};
  int state = inflateInit2(&stream, kGzipOrDeflate);
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::vector<grpc::Slice> packed;
  if (!message.Dump(&packed).ok()) state = Z_DATA_ERROR;
  std::vector<grpc::Slice> pieces;
  std::vector<Bytef> piece(64 * kKiB);
  for (auto next = packed.begin(); state == Z_OK;) {
    for (; stream.avail_in == 0 && next != packed.end(); ++next) {
      stream.next_in = const_cast<Bytef*>(next->begin());
      stream.avail_in = next->size();
    }
    stream.next_out = piece.data();
    stream.avail_out = piece.size();
    state = inflate(&stream, Z_NO_FLUSH);
    pieces.emplace_back(piece.data(), piece.size() - stream.avail_out);
    if (std::cmp_greater(stream.total_out, most_bytes)) state = Z_STREAM_END;
  }
  if (state != Z_STREAM_END) return InvalidArgument("a compressed message is damaged");
  message = grpc::ByteBuffer(pieces.data(), pieces.size());
  return absl::OkStatus();
}

// Walks a message's bytes, and adds up what protobuf would build from them.
class FieldCounter {
 public:
  FieldCounter(grpc::ByteBuffer& message, int64_t most_field_bytes)
      : reader_(&message), in_(&reader_), most_field_bytes_(most_field_bytes) {}

  // False if the bytes are malformed, or pass a limit.
  bool Walk(const MessageType& type, int size) {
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

  bool WalkField(const MessageType& type) {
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
    if (const MessageType* nested = field != nullptr ? field->message_type() : nullptr) {
      field_bytes_ += int64_t{16} * nested->field_count();
      return Walk(*nested, size);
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

  grpc::ProtoBufferReader reader_;
  CodedInputStream in_;
  const int64_t most_field_bytes_;
  int64_t field_bytes_ = 0;
  int64_t number_bytes_ = 0;
};

}  // namespace

absl::Status Unpack(grpc::ByteBuffer& message, int64_t most_bytes) {
  if (IsCompressed(message)) RETURN_IF_ERROR(Inflate(message, most_bytes));
  if (std::cmp_less_equal(message.Length(), most_bytes)) return absl::OkStatus();
  return Reject(Rejection::kTooLarge, absl::StrCat("a message of this RPC may have ",
                                                   FormatBytes(most_bytes), ", but this has more"));
}

absl::Status CheckFields(grpc::ByteBuffer& message, const MessageType& type, int growth) {
  const auto size = static_cast<int64_t>(message.Length());
  if (size * kGreatestGrowth <= kFreeFieldBytes) return absl::OkStatus();
  FieldCounter counter(message, kFreeFieldBytes + growth * size);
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

}  // namespace opkiln::rpc
