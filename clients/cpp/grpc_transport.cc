#include "clients/cpp/grpc_transport.h"

#include <list>
#include <thread>
#include <utility>

#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "transport/eager_waiter.h"

namespace opkiln::inline client {

// The state that gRPC may touch until all of the RPC's operations have ended.
struct GrpcTransport::Rpc {
  // What a tag on the queue points to.
  struct Operation {
    Rpc* rpc;
    bool in_flight = false;

    void* Start() {
      in_flight = true;
      return this;
    }
  };

  std::optional<Event> Complete(Operation& operation, bool ok) {
    operation.in_flight = false;
    if (owner == nullptr) return std::nullopt;
    if (&operation == &finish) return Event::kEnded;
    if (&operation == &write) {
      // After a failed write, reading goes on until it reaches the server's status.
      broken = !ok;
      return ok ? std::optional(Event::kWritten) : std::nullopt;
    }
    if (ok) return Event::kMessage;
    stream->Finish(&status, finish.Start());
    return std::nullopt;
  }

  bool is_finished() const {
    return owner == nullptr && !read.in_flight && !write.in_flight && !finish.in_flight;
  }

  Pipeline* owner = nullptr;  // Null once its transport has gone.
  std::list<Rpc>::iterator place;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  Operation read{this};
  Operation write{this};
  Operation finish{this};
  bool started = false;
  bool answered = false;
  bool broken = false;
  grpc::ByteBuffer incoming;
  grpc::Status status;
};

struct GrpcTransport::Queue::Parts {
  grpc::CompletionQueue queue;
  transport::EagerWaiter waiter;
  std::list<Rpc> rpcs;

  // Whether the queue, which has been shut down, ran empty in time.
  bool Drain(Clock::time_point deadline) {
    void* tag = nullptr;
    bool ok = false;
    while (true) {
      const auto next = queue.AsyncNext(&tag, &ok, transport::ToDeadline(deadline));
      if (next != grpc::CompletionQueue::GOT_EVENT) return next == grpc::CompletionQueue::SHUTDOWN;
    }
  }
};

GrpcTransport::Queue::Queue() : parts_(std::make_unique<Parts>()) {}

GrpcTransport::Queue::~Queue() {
  parts_->queue.Shutdown();
  if (parts_->Drain(Clock::now() + std::chrono::milliseconds(50))) return;
  // Even a cancelled write ends only when a full socket drains or is given up for dead.
  std::thread([parts = std::move(parts_)] { parts->Drain(kNever); }).detach();
}

std::optional<Transport::Completion> GrpcTransport::Queue::Next(Clock::time_point deadline) {
  void* tag = nullptr;
  bool ok = false;
  while (parts_->waiter.Next(parts_->queue, &tag, &ok, deadline) ==
         grpc::CompletionQueue::GOT_EVENT) {
    auto& operation = *static_cast<Rpc::Operation*>(tag);
    Rpc& rpc = *operation.rpc;
    if (const auto event = rpc.Complete(operation, ok)) return Completion{rpc.owner, *event};
    if (rpc.is_finished()) parts_->rpcs.erase(rpc.place);
  }
  return std::nullopt;
}

bool GrpcTransport::Queue::empty() const { return parts_->rpcs.empty(); }

GrpcTransport::GrpcTransport(Channel& channel, const Route& route, Queue& queue, Pipeline& owner)
    : channel_(channel),
      slot_(channel.ReserveStream()),
      queue_(queue),
      rpc_(&queue_.parts_->rpcs.emplace_front()) {
  rpc_->owner = &owner;
  rpc_->place = queue_.parts_->rpcs.begin();
  channel_.AddHeaders(route, rpc_->context);
  // The metadata then leaves with the first message, and starting is no operation to wait for.
  rpc_->context.set_initial_metadata_corked(true);
  rpc_->stream = grpc::GenericStub(*slot_).PrepareCall(
      &rpc_->context, "/opkiln.v1.Kiln/ExecuteStream", &queue_.parts_->queue);
  rpc_->stream->StartCall(nullptr);
}

GrpcTransport::~GrpcTransport() {
  rpc_->context.TryCancel();
  rpc_->owner = nullptr;
  if (rpc_->is_finished()) queue_.parts_->rpcs.erase(rpc_->place);
}

bool GrpcTransport::writable() const { return !rpc_->write.in_flight && !rpc_->broken; }

void GrpcTransport::Write(wire::MessageWriter message, bool more_follows) {
  const bool is_first = !std::exchange(rpc_->started, true);
  grpc::WriteOptions options;
  // gRPC would hold the metadata back with the first message, and never complete the write.
  if (more_follows && !is_first) options.set_buffer_hint();
  rpc_->stream->Write(std::move(message).Finish(), options, rpc_->write.Start());
  if (is_first) rpc_->stream->Read(&rpc_->incoming, rpc_->read.Start());
}

absl::StatusOr<wire::Frame> GrpcTransport::TakeMessage(v1::StreamResponse& fields) {
  if (!std::exchange(rpc_->answered, true)) channel_.DetectProxy(rpc_->context);
  grpc::ByteBuffer message;
  message.Swap(&rpc_->incoming);
  rpc_->stream->Read(&rpc_->incoming, rpc_->read.Start());
  return wire::Frame::Decode(message, fields);
}

absl::Status GrpcTransport::end_status() const {
  switch (rpc_->status.error_code()) {
    case grpc::OK:
      return channel_.Convert({grpc::UNAVAILABLE, "it closed the stream"});
    // A proxy resets the stream when its replica has gone, which arrives as one of these codes.
    case grpc::CANCELLED:
    case grpc::INTERNAL:
    case grpc::UNKNOWN:
      return channel_.Convert({grpc::UNAVAILABLE, rpc_->status.error_message()});
    default:
      return channel_.Convert(rpc_->status);
  }
}

}  // namespace opkiln::inline client
