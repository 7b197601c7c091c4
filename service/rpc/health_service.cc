#include "service/rpc/health_service.h"

#include <optional>

#include "grpc/health/v1/health.pb.h"
#include "inference/inference.pb.h"

namespace opkiln::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

constexpr Method::Rules kOpenToAll{.largest_message = 4 * kKiB, .needs_token = false};
constexpr int kMostWatchers = 4096;

HealthCheckResponse StatusOf(const std::string& service, bool is_serving) {
  HealthCheckResponse response;
  response.set_status(is_serving ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING);
  if (!service.empty() && service != "opkiln.v1.Kiln" &&
      service != "inference.GRPCInferenceService") {
    response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
  }
  return response;
}

using Probe = absl::StatusOr<grpc::ByteBuffer> (*)(grpc::ByteBuffer& request, bool is_serving);

absl::StatusOr<grpc::ByteBuffer> Check(grpc::ByteBuffer& bytes, bool is_serving) {
  HealthCheckRequest request;
  RETURN_IF_ERROR(wire::Parse(bytes, request));
  const HealthCheckResponse response = StatusOf(request.service(), is_serving);
  if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return Serialize(response);
  return absl::NotFoundError("unknown service " + Quote(request.service()));
}

absl::StatusOr<grpc::ByteBuffer> ServerLive(grpc::ByteBuffer& /*request*/, bool /*is_serving*/) {
  inference::ServerLiveResponse response;
  response.set_live(true);
  return Serialize(response);
}

absl::StatusOr<grpc::ByteBuffer> ServerReady(grpc::ByteBuffer& /*request*/, bool is_serving) {
  inference::ServerReadyResponse response;
  response.set_ready(is_serving);
  return Serialize(response);
}

class ProbeHandler final : public Handler {
 public:
  ProbeHandler(const Endpoint& where, Method& method, Probe probe)
      : Handler(where, method), probe_(probe) {}

 private:
  void OnMessage(grpc::ByteBuffer& request) override {
    const auto response = probe_(request, endpoint().core.CheckServing().ok());
    response.ok() ? FinishWith(*response) : Refuse(response.status());
  }

  const Probe probe_;
};

// Sends the status, and again when the server starts to drain, which ends the RPC.
class WatchHandler final : public Handler {
 public:
  WatchHandler(const Endpoint& where, Method& method) : Handler(where, method) {}

 private:
  // It reads to the end of its input, since gRPC would hold whatever else came for as long as it
  // lasts.
  void OnMessage(grpc::ByteBuffer& bytes) override {
    const absl::Status status = request_ ? InvalidArgument("Watch takes one request")
                                         : wire::Parse(bytes, request_.emplace());
    status.ok() ? Read() : Refuse(status);
  }

  void OnEndOfInput() override {
    if (!request_) {
      Handler::OnEndOfInput();
    } else if (endpoint().open.watchers >= kMostWatchers) {
      Refuse(absl::ResourceExhaustedError("too many clients watch health; use Check"));
    } else {
      ++endpoint().open.watchers;
      sent_ = StatusOf(request_->service(), endpoint().core.CheckServing().ok());
      stream().Write(Serialize(*sent_), Await(on_written_));
    }
  }

  void OnDrain() override {
    if (!is_idle_ || endpoint().core.CheckServing().ok()) return;
    is_idle_ = false;
    const HealthCheckResponse last = StatusOf(request_->service(), false);
    last.status() != sent_->status() ? FinishWith(Serialize(last)) : Finish(absl::OkStatus());
  }

  void OnDone() override {
    if (sent_) --endpoint().open.watchers;
  }

  std::optional<HealthCheckRequest> request_;
  std::optional<HealthCheckResponse> sent_;
  bool is_idle_ = false;
  Completion on_written_ = Completes([this](bool ok) {
    is_idle_ = ok;
    OnDrain();
  });
};

}  // namespace

void AddHealthMethods(Methods& methods) {
  const auto add_probe = [&](const char* name, Probe probe) {
    methods.emplace_back(name, kOpenToAll, HandledBy<ProbeHandler>(probe));
  };
  add_probe("grpc.health.v1.Health.Check", Check);
  add_probe("inference.GRPCInferenceService.ServerLive", ServerLive);
  add_probe("inference.GRPCInferenceService.ServerReady", ServerReady);
  methods.emplace_back("grpc.health.v1.Health.Watch", kOpenToAll, HandledBy<WatchHandler>());
}

}  // namespace opkiln::rpc
