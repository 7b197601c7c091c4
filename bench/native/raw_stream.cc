// The limit of the transport: a gRPC stream that moves an Add's bytes between arrays, with no
// protobuf and no arithmetic.
//
// Each request holds matching pieces of both inputs. The server copies them into its arrays, and
// answers with that piece of the first, which the client copies into its output. Nothing is copied
// to be sent, and both directions flow at once.

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "bench/native/baseline.h"
#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/generic/generic_stub.h"
#include "kernels/tensor/byte_size.h"
#include "transport/process.h"

namespace opkiln::bench {
namespace {

// Of each array, so that a request is 1 MiB.
constexpr int64_t kPieceBytes = 512 * kKiB;

// On loopback, a wide flow-control window moves large arrays faster than one that gRPC probes for.
constexpr std::pair<const char*, int> kFixedWindow[] = {
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 * kMiB},
};

// The metadata that gives the size of every array on a stream.
constexpr char kSizeKey[] = "array-bytes";

int64_t PieceSize(const Buffer& array, int64_t offset) {
  return std::min(kPieceBytes, array.size() - offset);
}

grpc::ByteBuffer Gather(absl::Span<const Buffer> arrays, int64_t offset) {
  absl::InlinedVector<grpc::Slice, 2> slices;
  for (const Buffer& array : arrays) {
    slices.emplace_back(array.data() + offset, PieceSize(array, offset), grpc::Slice::STATIC_SLICE);
  }
  return {slices.data(), slices.size()};
}

void Scatter(const grpc::ByteBuffer& message, absl::Span<const Buffer> arrays, int64_t offset) {
  std::vector<grpc::Slice> slices;
  if (!message.Dump(&slices).ok()) return;
  const int64_t piece = PieceSize(arrays.front(), offset);
  int64_t position = 0;
  for (const grpc::Slice& slice : slices) {
    for (const uint8_t* from = slice.begin(); from != slice.end();) {
      const int64_t count = std::min(slice.end() - from, piece - position % piece);
      std::memcpy(arrays.at(position / piece).data() + offset + position % piece, from, count);
      from += count;
      position += count;
    }
  }
}

// Whether the queue's one pending operation succeeded.
bool Await(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

enum class Role : uint8_t { kClient, kServer };

// One end of one round trip: sends `outgoing` while it fills `incoming`. The server sends a piece
// only once that piece has come. False when the stream has ended.
template <typename Stream>
bool Exchange(Role role, Stream& stream, grpc::CompletionQueue& queue,
              absl::Span<const Buffer> outgoing, absl::Span<const Buffer> incoming) {
  const int64_t size = incoming.front().size();
  int64_t sent = 0;
  int64_t received = 0;
  // Each flag's address is its operation's tag.
  bool reading = false;
  bool writing = false;
  bool open = true;
  grpc::ByteBuffer message;
  while (true) {
    if (open && !writing && sent < (role == Role::kServer ? received : size)) {
      writing = true;
      stream.Write(Gather(outgoing, sent), &writing);
      sent += kPieceBytes;
    }
    if (open && !reading && received < size) {
      reading = true;
      stream.Read(&message, &reading);
    }
    if (!reading && !writing) return open;

    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    *static_cast<bool*>(tag) = false;
    open = open && ok;
    if (open && tag == &reading) {
      Scatter(message, incoming, received);
      message.Clear();
      received += kPieceBytes;
    }
  }
}

void Serve() {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  for (const auto& [key, value] : kFixedWindow) builder.AddChannelArgument(key, value);
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = Listen(builder);
  while (true) {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream(&context);
    service.RequestCall(&context, &stream, queue.get(), queue.get(), &stream);
    if (!Await(*queue)) return;
    const grpc::string_ref text = context.client_metadata().find(kSizeKey)->second;
    const int64_t size = std::stoll(std::string(text.begin(), text.end()));
    const Buffer inputs[] = {AllocateWarm(size), AllocateWarm(size)};
    while (Exchange(Role::kServer, stream, *queue, {inputs, 1}, inputs)) {
    }
  }
}

class EchoCaller {
 public:
  EchoCaller(const std::string& address, const Job& job)
      : inputs_{job.inputs[0].data, job.inputs[1].data}, output_(job.output.data) {
    context_.AddMetadata(kSizeKey, std::to_string(output_.size()));
    grpc::ChannelArguments arguments;
    for (const auto& [key, value] : kFixedWindow) arguments.SetInt(key, value);
    grpc::GenericStub stub(Connect(address, arguments));
    stream_ = stub.PrepareCall(&context_, "/raw/Echo", &queue_);
    stream_->StartCall(this);
    Await(queue_);  // If it failed, so will the first round trip.
  }
  ~EchoCaller() { context_.TryCancel(); }

  absl::Status RoundTrip() {
    if (Exchange(Role::kClient, *stream_, queue_, inputs_, {&output_, 1})) return absl::OkStatus();
    return absl::UnavailableError("the raw stream ended");
  }

 private:
  std::vector<Buffer> inputs_;
  Buffer output_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

}  // namespace
}  // namespace opkiln::bench

int main(int argc, char** argv) {
  opkiln::transport::TuneProcess();
  return opkiln::bench::RunBaseline<opkiln::bench::EchoCaller>(argc, argv, opkiln::bench::Serve);
}
