#include "proto/frame.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "kernels/tensor/status.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::wire {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr int kChunksField = v1::StreamRequest::kChunksFieldNumber;
static_assert(kChunksField == v1::StreamResponse::kChunksFieldNumber);

// Below this, a slice of its own costs more than the copy that it saves.
constexpr int64_t kLargestCopiedPayload = 4 * kKiB;

constexpr uint32_t VarintTag(int field) {
  return WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_VARINT);
}

constexpr uint32_t BytesTag(int field) {
  return WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

void AppendVarint(uint64_t value, std::string& text) {
  std::array<uint8_t, 10> bytes{};
  text.append(bytes.data(), CodedOutputStream::WriteVarint64ToArray(value, bytes.data()));
}

bool ReadChunkField(CodedInputStream& in, Frame::Chunk& chunk) {
  switch (const uint32_t tag = in.ReadTag()) {
    case VarintTag(v1::Chunk::kTensorFieldNumber):
      return in.ReadVarint32(&chunk.tensor);
    case VarintTag(v1::Chunk::kOffsetFieldNumber):
      return in.ReadVarint64(&chunk.offset);
    case BytesTag(v1::Chunk::kDataFieldNumber): {
      int size = 0;
      if (!in.ReadVarintSizeAsInt(&size)) return false;
      chunk.size = size;
      chunk.position = in.CurrentPosition();
      return in.Skip(size);
    }
    default:
      return WireFormatLite::SkipField(&in, tag);
  }
}

std::optional<Frame::Chunk> ReadChunk(CodedInputStream& in) {
  int length = 0;
  if (!in.ReadVarintSizeAsInt(&length)) return std::nullopt;
  const int64_t end = int64_t{in.CurrentPosition()} + length;
  Frame::Chunk chunk;
  while (in.CurrentPosition() < end) {
    if (!ReadChunkField(in, chunk)) return std::nullopt;
  }
  return in.CurrentPosition() == end ? std::optional(chunk) : std::nullopt;
}

// What the chunk takes as a field, as protobuf would write it.
int64_t ShortestSize(const Frame::Chunk& chunk) {
  const auto number = [](uint64_t value) -> int64_t {
    return value == 0 ? 0 : 1 + CodedOutputStream::VarintSize64(value);
  };
  const int64_t body =
      number(chunk.tensor) + number(chunk.offset) + number(chunk.size) + chunk.size;
  return number(body) + body;
}

absl::Status Malformed(const google::protobuf::MessageLite& expected) {
  return InvalidArgument("a message is not a valid ", expected.GetTypeName());
}

}  // namespace

void MessageWriter::AddFields(const google::protobuf::MessageLite& message) {
  std::ignore = message.AppendToString(&text_);  // Only a message of 2 GiB fails.
}

void MessageWriter::AddBytes(int field, const Buffer& payload) {
  AppendVarint(BytesTag(field), text_);
  AppendVarint(payload.size(), text_);
  AddPayload(payload);
}

void MessageWriter::AddMessage(int field, MessageWriter nested) {
  AppendVarint(BytesTag(field), text_);
  AppendVarint(nested.size(), text_);
  if (!nested.slices_.empty()) FlushText();
  slices_.insert(slices_.end(), nested.slices_.begin(), nested.slices_.end());
  text_ += nested.text_;
}

void MessageWriter::AddNested(int field, const google::protobuf::MessageLite& nested,
                              int payload_field, const Buffer& payload) {
  std::string head = nested.SerializeAsString();
  AppendVarint(BytesTag(payload_field), head);
  AppendVarint(payload.size(), head);
  AppendVarint(BytesTag(field), text_);
  AppendVarint(head.size() + payload.size(), text_);
  // The last fields follow a small payload.
  constexpr size_t kRoomForStats = 128;
  if (payload.size() <= kLargestCopiedPayload && text_.size() < kRoomForStats)
    text_.reserve(text_.size() + head.size() + payload.size() + kRoomForStats);
  text_ += head;
  AddPayload(payload);
}

void MessageWriter::AddPayload(const Buffer& payload) {
  if (payload.size() <= kLargestCopiedPayload) {
    text_.append(reinterpret_cast<const char*>(payload.data()), payload.size());
    return;
  }
  FlushText();
  slices_.emplace_back(
      payload.data(), payload.size(), [](void* held) { delete static_cast<Buffer*>(held); },
      new Buffer(payload));
}

void MessageWriter::AddChunk(uint32_t tensor, int64_t offset, const Buffer& payload) {
  v1::Chunk chunk;
  chunk.set_tensor(tensor);
  chunk.set_offset(offset);
  AddNested(kChunksField, chunk, v1::Chunk::kDataFieldNumber, payload);
}

int64_t MessageWriter::size() const {
  size_t size = text_.size();
  for (const grpc::Slice& slice : slices_) size += slice.size();
  return static_cast<int64_t>(size);
}

grpc::ByteBuffer MessageWriter::Finish() && {
  FlushText();
  return {slices_.data(), slices_.size()};
}

std::string MessageWriter::Flatten() && {
  if (slices_.empty()) return std::move(text_);
  std::string bytes;
  bytes.reserve(size());
  for (const grpc::Slice& slice : slices_) {
    bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  }
  bytes += text_;
  return bytes;
}

void MessageWriter::FlushText() {
  if (!text_.empty()) slices_.emplace_back(text_);
  text_.clear();
}

grpc::ByteBuffer ViewOf(const std::string& message) {
  const grpc::Slice slice(message.data(), message.size(), grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message) {
  bool parsed = false;
  if (bytes.Valid()) {
    grpc::ProtoBufferReader reader(&bytes);
    parsed = message.ParseFromZeroCopyStream(&reader);
  }
  bytes.Clear();
  return parsed ? absl::OkStatus() : Malformed(message);
}

absl::StatusOr<Frame> Frame::Decode(grpc::ByteBuffer& bytes,
                                    google::protobuf::MessageLite& fields) {
  Frame frame;
  if (!bytes.Dump(&frame.slices_).ok()) return Malformed(fields);
  grpc::ProtoBufferReader reader(&bytes);
  CodedInputStream in(&reader);
  RETURN_IF_ERROR(frame.Parse(in, fields));
  return frame;
}

absl::StatusOr<Frame> Frame::Decode(absl::string_view bytes,
                                    google::protobuf::MessageLite& fields) {
  Frame frame;
  frame.slices_.emplace_back(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
  CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                      static_cast<int>(bytes.size()));
  RETURN_IF_ERROR(frame.Parse(in, fields));
  return frame;
}

absl::Status Frame::Parse(CodedInputStream& in, google::protobuf::MessageLite& fields) {
  int64_t size = 0;
  for (const grpc::Slice& slice : slices_) {
    slice_ends_.push_back(size += static_cast<int64_t>(slice.size()));
  }
  std::string others;
  others.reserve(std::min(size, kLargestCopiedPayload));
  while (in.CurrentPosition() < size) {
    const int start = in.CurrentPosition();
    const uint32_t tag = in.ReadTag();
    if (tag != BytesTag(kChunksField)) {
      if (!WireFormatLite::SkipField(&in, tag)) return Malformed(fields);
      Append(start, in.CurrentPosition(), others);
      continue;
    }
    const std::optional<Chunk> chunk = ReadChunk(in);
    if (!chunk) return Malformed(fields);
    chunks_.push_back(*chunk);
    if (in.CurrentPosition() - start == ShortestSize(*chunk)) continue;
    // CodedInputStream takes encodings that the parser refuses, so that judges any unusual one.
    std::string unusual;
    Append(start, in.CurrentPosition(), unusual);
    if (!v1::StreamRequest().ParseFromString(unusual)) return Malformed(fields);
  }
  return fields.ParseFromString(others) ? absl::OkStatus() : Malformed(fields);
}

void Frame::CopyPayload(const Chunk& chunk, std::byte* destination) const {
  Copy(chunk.position, chunk.size, destination);
}

void Frame::Append(int64_t begin, int64_t end, std::string& text) const {
  text.resize(text.size() + (end - begin));
  Copy(begin, end - begin, &text[text.size() - (end - begin)]);
}

void Frame::Copy(int64_t position, int64_t size, void* destination) const {
  auto* out = static_cast<std::byte*>(destination);
  auto index = std::ranges::upper_bound(slice_ends_, position) - slice_ends_.begin();
  for (; size > 0; ++index) {
    const int64_t left = slice_ends_[index] - position;
    const int64_t count = std::min(left, size);
    std::memcpy(out, slices_[index].end() - left, count);
    out += count;
    position += count;
    size -= count;
  }
}

}  // namespace opkiln::wire
