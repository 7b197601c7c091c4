// The conventional baseline: a unary protobuf service that adds, with gRPC's synchronous API and
// malloc's default settings.

#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "bench/native/baseline.h"
#include "kernels/tensor/status.h"
#include "unary_add.grpc.pb.h"

namespace opkiln::bench {
namespace {

class AddService final : public Adder::Service {
  grpc::Status Add(grpc::ServerContext* /*context*/, const AddRequest* request,
                   AddResponse* response) override {
    const size_t size = request->a().size();
    if (request->b().size() != size) {
      return {grpc::StatusCode::INVALID_ARGUMENT, "a and b differ in length"};
    }
    response->mutable_sum()->resize(size);
    const auto* a = reinterpret_cast<const float*>(request->a().data());
    const auto* b = reinterpret_cast<const float*>(request->b().data());
    auto* sum = reinterpret_cast<float*>(response->mutable_sum()->data());
    for (size_t i = 0; i < size / sizeof(float); ++i) sum[i] = a[i] + b[i];
    return grpc::Status::OK;
  }
};

void Serve() {
  AddService service;
  grpc::ServerBuilder builder;
  builder.RegisterService(&service);
  Listen(builder)->Wait();
}

class AddCaller {
 public:
  AddCaller(const std::string& address, const Job& job)
      : stub_(Connect(address)), job_(job), slots_(job.in_flight) {}

  absl::Status RoundTrip() {
    if (job_.calls > 1) return RunBurst();
    Slot& slot = slots_.front();
    slot.status = stub_.Add(&slot.context.emplace(), Request(), &slot.response);
    return Receive(slot);
  }

 private:
  // Kept between calls, like the request, so that strings are allocated once.
  struct Slot {
    std::optional<grpc::ClientContext> context;
    AddResponse response;
    grpc::Status status;
  };

  // With the asynchronous API, so that many calls need no thread each.
  absl::Status RunBurst() {
    int sent = 0;
    for (; sent < job_.in_flight; ++sent) Start(slots_[sent]);
    for (int ended = 0; ended < sent; ++ended) {
      void* tag = nullptr;
      bool ok = false;
      queue_.Next(&tag, &ok);
      Slot& slot = *static_cast<Slot*>(tag);
      RETURN_IF_ERROR(Receive(slot));
      if (sent == job_.calls) continue;
      Start(slot);
      ++sent;
    }
    return absl::OkStatus();
  }

  void Start(Slot& slot) {
    stub_.AsyncAdd(&slot.context.emplace(), Request(), &queue_)
        ->Finish(&slot.response, &slot.status, &slot);
  }

  const AddRequest& Request() {
    Assign(job_.inputs[0].data, *request_.mutable_a());
    Assign(job_.inputs[1].data, *request_.mutable_b());
    return request_;
  }

  absl::Status Receive(const Slot& slot) const {
    if (!slot.status.ok()) return absl::UnknownError(slot.status.error_message());
    const Buffer& output = job_.output.data;
    slot.response.sum().copy(reinterpret_cast<char*>(output.data()), output.size());
    return absl::OkStatus();
  }

  // In Protobuf 3.21, `set_a(data, size)` would go by way of a temporary string.
  static void Assign(const Buffer& array, std::string& field) {
    field.assign(reinterpret_cast<const char*>(array.data()), array.size());
  }

  Adder::Stub stub_;
  const Job& job_;
  grpc::CompletionQueue queue_;
  AddRequest request_;
  std::vector<Slot> slots_;
};

}  // namespace
}  // namespace opkiln::bench

int main(int argc, char** argv) {
  // Debian's Abseil leaves this on, and gRPC's own release builds do not.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return opkiln::bench::RunBaseline<opkiln::bench::AddCaller>(argc, argv, opkiln::bench::Serve);
}
