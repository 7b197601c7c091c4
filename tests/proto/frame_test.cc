// The oracle is protobuf's own parser and serialiser.
#include "google/protobuf/message_lite.h"
// After the above, or clang-tidy takes its declaration of MessageLite for a clash with
// GoogleTest's.
#include "proto/frame.h"

#include <array>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::wire {
namespace {

using namespace std::string_literals;

// Around the steps of a varint, and around the size from which a payload is not copied.
constexpr std::array kPayloadSizes{0, 1, 127, 128, 4096, 4097, 16'383, 16'384, 70'000};

std::string RandomBytes(size_t size, std::mt19937& random) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

v1::StreamRequest RequestWithChunksOf(absl::Span<const int> sizes) {
  std::mt19937 random(1);
  v1::StreamRequest request;
  request.set_call_id(300);
  request.mutable_header()->set_op("Add");
  request.set_cancel(true);
  for (const int size : sizes) {
    v1::Chunk& chunk = *request.add_chunks();
    chunk.set_tensor(size);
    chunk.set_offset(int64_t{size} << 32);
    chunk.set_data(RandomBytes(size, random));
  }
  return request;
}

std::vector<grpc::Slice> SlicesOf(const grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  EXPECT_TRUE(buffer.Dump(&slices).ok());
  return slices;
}

std::string Flatten(const grpc::ByteBuffer& buffer) {
  std::string bytes;
  for (const grpc::Slice& slice : SlicesOf(buffer)) bytes.append(slice.begin(), slice.end());
  return bytes;
}

// Decodes bytes that arrive in slices of this size, and puts the chunks back into the message.
template <typename Message = v1::StreamRequest>
absl::StatusOr<Message> Decode(const std::string& bytes, size_t slice_size = 7) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slice_size) {
    slices.emplace_back(bytes.substr(at, slice_size));
  }
  grpc::ByteBuffer buffer(slices.data(), slices.size());
  Message message;
  const absl::StatusOr<Frame> frame = Frame::Decode(buffer, message);
  if (!frame.ok()) return frame.status();
  buffer.Clear();
  for (const Frame::Chunk& found : frame->chunks()) {
    v1::Chunk& chunk = *message.add_chunks();
    chunk.set_tensor(found.tensor);
    chunk.set_offset(found.offset);
    chunk.mutable_data()->resize(found.size);
    frame->CopyPayload(found, reinterpret_cast<std::byte*>(chunk.mutable_data()->data()));
  }
  return message;
}

std::string KnownFields(v1::StreamRequest request) {
  request.DiscardUnknownFields();
  return request.SerializeAsString();
}

void ExpectSameVerdictAsProtobuf(const std::string& bytes) {
  SCOPED_TRACE(testing::PrintToString(bytes));
  v1::StreamRequest expected;
  const absl::StatusOr<v1::StreamRequest> decoded = Decode(bytes);
  ASSERT_EQ(decoded.ok(), expected.ParseFromString(bytes));
  if (decoded.ok()) {
    EXPECT_EQ(KnownFields(*decoded), KnownFields(expected));
  }
}

TEST(MessageWriter, ProtobufParsesWhatItWrites) {
  const v1::StreamRequest expected = RequestWithChunksOf(kPayloadSizes);
  v1::StreamRequest fields = expected;
  fields.clear_chunks();
  MessageWriter writer;
  writer.AddFields(fields);
  for (const v1::Chunk& chunk : expected.chunks()) {
    writer.AddChunk(chunk.tensor(), chunk.offset(), Buffer::FromString(chunk.data()));
  }
  v1::StreamRequest parsed;
  ASSERT_TRUE(parsed.ParseFromString(Flatten(std::move(writer).Finish())));
  EXPECT_EQ(parsed.SerializeAsString(), expected.SerializeAsString());
}

TEST(MessageWriter, FieldsMayFollowANestedPayload) {
  v1::Tensor output;
  output.set_dtype("uint8");
  v1::ExecuteResponse rest;
  rest.mutable_stats()->set_tiles(3);
  MessageWriter writer;
  writer.AddNested(v1::ExecuteResponse::kOutputsFieldNumber, output, v1::Tensor::kDataFieldNumber,
                   Buffer::FromString(std::string(5000, 'x')));
  writer.AddFields(rest);
  v1::ExecuteResponse parsed;
  ASSERT_TRUE(parsed.ParseFromString(Flatten(std::move(writer).Finish())));
  ASSERT_EQ(parsed.outputs_size(), 1);
  EXPECT_EQ(parsed.outputs(0).dtype(), "uint8");
  EXPECT_EQ(parsed.outputs(0).data(), std::string(5000, 'x'));
  EXPECT_EQ(parsed.stats().tiles(), 3);
}

TEST(MessageWriter, LargePayloadIsSentInPlaceAndHeldAsLongAsTheMessage) {
  auto owner = std::make_shared<std::string>(kFrameBytes, 'x');
  MessageWriter writer;
  writer.AddChunk(0, 0, Buffer(owner, owner->data(), kFrameBytes));
  grpc::ByteBuffer message = MessageWriter(std::move(writer)).Finish();
  EXPECT_EQ(static_cast<const void*>(SlicesOf(message).back().begin()), owner->data());
  EXPECT_EQ(owner.use_count(), 2);
  message.Clear();
  EXPECT_EQ(owner.use_count(), 1);
}

TEST(Frame, DecodesWhatProtobufWritesHoweverItIsSliced) {
  const std::string bytes = RequestWithChunksOf(kPayloadSizes).SerializeAsString();
  for (const size_t slice_size : {1, 2, 3, 16, 1000, 16'384, 1'000'000}) {
    const absl::StatusOr<v1::StreamRequest> decoded = Decode(bytes, slice_size);
    ASSERT_TRUE(decoded.ok()) << slice_size;
    EXPECT_EQ(decoded->SerializeAsString(), bytes) << slice_size;
  }
}

TEST(Frame, DecodesResponsesToo) {
  v1::StreamResponse response;
  response.add_outputs()->add_shape(3);
  response.add_chunks()->set_data("abc");
  response.mutable_stats()->set_cache("plan");
  const auto decoded = Decode<v1::StreamResponse>(response.SerializeAsString());
  ASSERT_TRUE(decoded.ok());
  EXPECT_EQ(decoded->SerializeAsString(), response.SerializeAsString());
}

TEST(Frame, TakesEncodingsThatOtherWritersMayChoose) {
  for (const std::string& bytes : {
           ""s,
           "\x1a\x00"s,                            // A chunk of defaults.
           "\x1a\x07\x1a\x01x\x10\x05\x08\x01"s,   // Its fields backwards.
           "\x1a\x06\x1a\x01x\x1a\x01y"s,          // `data` twice: the last counts.
           "\x1a\x05\x78\x01\x1a\x01x"s,           // An unknown field within it.
           "\x1a\x03\x1a\x01x\x08\x07\x7a\x01z"s,  // call_id after it, then an unknown field.
           "\x1a\x83\x00\x1a\x01x"s,               // A length in more bytes than it needs.
       }) {
    EXPECT_TRUE(Decode(bytes).ok()) << testing::PrintToString(bytes);
    ExpectSameVerdictAsProtobuf(bytes);
  }
}

TEST(Frame, RefusesMalformedBytes) {
  for (const std::string& bytes : {
           "\x00"s,                                    // Field 0.
           "\x0f"s,                                    // Wire type 7.
           "\x0c"s,                                    // The end of a group that never began.
           "\x1a\x05\x1a\x01x"s,                       // A chunk longer than the message.
           "\x1a\x03\x1a\x03xyz"s,                     // Data longer than its chunk.
           "\x1a\xff\xff\xff\xff\x0f"s,                // A chunk of 4 GiB.
           "\x1a\x06\x1a\xff\xff\xff\xff\x07"s,        // Data of 2 GiB.
           "\x12\x03\x0a\x01\xff"s,                    // An operator's name that is not UTF-8.
           "\x08" + std::string(11, '\xff') + "\x01",  // An endless varint.
           std::string(100'000, '\x7b'),               // Groups within groups.
       }) {
    const absl::Status status = Decode(bytes).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << testing::PrintToString(bytes.substr(0, 20));
    EXPECT_EQ(status.message(), "a message is not a valid opkiln.v1.StreamRequest");
  }
}

TEST(Frame, AgreesWithProtobufOnVarintsThatAreTooLong) {
  for (const std::string& bytes : {
           "\x1a\x08\xb8\xff\xff\xff\xff\x9d\x1a\x22"s,  // An unknown tag in a chunk.
           "\x1a\x07\x88\x80\x80\x80\x80\x00\x01"s,      // A known one.
           "\x9a\x80\x80\x80\x80\x00\x00"s,              // The chunk's own.
           "\x1a\x80\x80\x80\x80\x80\x00"s,              // Its length.
       }) {
    ExpectSameVerdictAsProtobuf(bytes);
  }
}

TEST(Frame, AgreesWithProtobufOnEveryTruncation) {
  const std::string bytes = RequestWithChunksOf({1, 200, 0, 5}).SerializeAsString();
  for (size_t size = 0; size < bytes.size(); ++size) {
    ExpectSameVerdictAsProtobuf(bytes.substr(0, size));
  }
}

TEST(Frame, AgreesWithProtobufOnEveryChangeOfOneByte) {
  const std::string bytes = RequestWithChunksOf({1, 0, 5}).SerializeAsString();
  for (size_t at = 0; at < bytes.size(); ++at) {
    for (int value = 0; value < 256 && !HasFailure(); ++value) {
      std::string changed = bytes;
      changed[at] = static_cast<char>(value);
      ExpectSameVerdictAsProtobuf(changed);
    }
  }
}

}  // namespace
}  // namespace opkiln::wire
