// The chunk codec that both ends of a stream use.
//
// A frame is an ordinary StreamRequest or StreamResponse on the wire. Protobuf would copy each
// chunk's bytes into a string and out again, so here it handles every field but `chunks`, whose
// bytes stay in gRPC's slices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "grpcpp/support/byte_buffer.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/byte_size.h"
#include "proto/limits.h"

namespace google::protobuf {
class MessageLite;
namespace io {
class CodedInputStream;
}  // namespace io
}  // namespace google::protobuf

namespace opkiln::wire {

// The payload of one frame that moves fastest.
inline constexpr int64_t kFrameBytes = kMiB;

// In shared memory, a tensor up to this size travels inside a message.
inline constexpr int64_t kLargestUnsharedBytes = 32 * kKiB;

// Unfinished calls on one stream, and unary calls in flight. The server refuses more.
inline constexpr int kMostOpenCalls = 1024;

// gRPC takes as long over a message as a small call does, so up to this many requests may share
// one.
inline constexpr int kMostBatched = 64;
// A batch is full at this size. Its messages are copied, so they should be far smaller.
inline constexpr int64_t kBatchBytes = 32 * kKiB;
inline constexpr int64_t kLargestBatchedPayload = 8 * kKiB;

// Builds one message out of protobuf fields and payloads, without copying large payloads.
class MessageWriter {
 public:
  // Adds the fields of `message`. Protobuf merges what is written in turn.
  void AddFields(const google::protobuf::MessageLite& message);

  // Adds a bytes field. The payload must not change until gRPC lets go of it.
  void AddBytes(int field, const Buffer& payload);

  // Adds a field that is the message which `nested` holds.
  void AddMessage(int field, MessageWriter nested);

  // Adds field `field`: a message with the fields of `nested`, and `payload` as its bytes field
  // `payload_field`.
  void AddNested(int field, const google::protobuf::MessageLite& nested, int payload_field,
                 const Buffer& payload);

  // Adds one element of a frame's `chunks`.
  void AddChunk(uint32_t tensor, int64_t offset, const Buffer& payload);

  int64_t size() const;
  grpc::ByteBuffer Finish() &&;
  // Or in one piece, for which it copies the large payloads.
  std::string Flatten() &&;

 private:
  void AddPayload(const Buffer& payload);
  void FlushText();

  std::string text_;  // Bytes that follow `slices_`.
  absl::InlinedVector<grpc::Slice, 8> slices_;
};

// One message of a batch, which must outlive it.
grpc::ByteBuffer ViewOf(const std::string& message);

// Parses a message that has no chunks, and lets go of its bytes.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);

// A received frame. It holds gRPC's slices until it is destroyed.
class Frame {
 public:
  struct Chunk {
    uint32_t tensor = 0;
    uint64_t offset = 0;
    int64_t size = 0;
    int64_t position = 0;  // Of the payload, within the frame.
  };

  // Parses every field but `chunks` into `fields`. Fails on bytes that are no such message.
  static absl::StatusOr<Frame> Decode(grpc::ByteBuffer& bytes,
                                      google::protobuf::MessageLite& fields);
  // These bytes must outlive the frame.
  static absl::StatusOr<Frame> Decode(absl::string_view bytes,
                                      google::protobuf::MessageLite& fields);

  absl::Span<const Chunk> chunks() const { return chunks_; }

  // The payload's one copy: from the slices to `chunk.size` bytes at `destination`.
  void CopyPayload(const Chunk& chunk, std::byte* destination) const;

 private:
  absl::Status Parse(google::protobuf::io::CodedInputStream& in,
                     google::protobuf::MessageLite& fields);
  void Append(int64_t begin, int64_t end, std::string& text) const;
  void Copy(int64_t position, int64_t size, void* destination) const;

  std::vector<grpc::Slice> slices_;
  absl::InlinedVector<int64_t, 4> slice_ends_;
  absl::InlinedVector<Chunk, 4> chunks_;
};

}  // namespace opkiln::wire
