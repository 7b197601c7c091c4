// The chunk codec must agree with protobuf's own parser, however the bytes are sliced.
#include "opkiln/v1/kiln.pb.h"
#include "proto/frame.h"
#include "tests/fuzz/bytes.h"
#include "transport/library_logs.h"

namespace opkiln::test {
namespace {

void CompareWithProtobuf(Bytes input) {
  const size_t step = input.Below(256) + 1;
  const std::string bytes = input.Rest();
  std::vector<grpc::Slice> slices(1);
  for (size_t at = 0; at < bytes.size(); at += step) slices.emplace_back(bytes.substr(at, step));
  grpc::ByteBuffer buffer(slices.data(), slices.size());

  v1::StreamRequest fields;
  v1::StreamRequest expected;
  const absl::StatusOr<wire::Frame> frame = wire::Frame::Decode(buffer, fields);
  const bool is_valid = expected.ParseFromString(bytes);
  Require(frame.ok() == is_valid);
  if (!is_valid) return;

  Require(fields.call_id() == expected.call_id() && fields.cancel() == expected.cancel());
  Require(fields.header().ByteSizeLong() == expected.header().ByteSizeLong());
  Require(std::ssize(frame->chunks()) == expected.chunks_size());
  for (int i = 0; i < expected.chunks_size(); ++i) {
    const wire::Frame::Chunk& chunk = frame->chunks()[i];
    std::string payload(chunk.size, '\0');
    frame->CopyPayload(chunk, reinterpret_cast<std::byte*>(payload.data()));
    const v1::Chunk& wanted = expected.chunks(i);
    Require(chunk.tensor == wanted.tensor() && chunk.offset == wanted.offset());
    Require(payload == wanted.data());
  }
}

}  // namespace
}  // namespace opkiln::test

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  opkiln::transport::RedirectLibraryLogs([](absl::string_view, absl::string_view, bool) {});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  opkiln::test::CompareWithProtobuf({data, size});
  return 0;
}
