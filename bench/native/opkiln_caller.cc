// A worker that calls an opkiln server as a user of the C++ client would.
//
//   opkiln_caller HOST:PORT

#include <iostream>
#include <memory>
#include <optional>

#include "bench/native/worker.h"
#include "opkiln/client.h"
#include "transport/process.h"

namespace opkiln::bench {
namespace {

absl::Status RunBurst(Stream& stream, const Call& call, const Job& job) {
  for (int sent = 0, ended = 0; ended < job.calls; ++ended) {
    for (; sent < job.calls && sent - ended < job.in_flight; ++sent) stream.Submit(call);
    const std::optional<FinishedCall> finished = stream.Wait();
    if (!finished) return absl::InternalError("the stream lost a call");
    RETURN_IF_ERROR(finished->result.status());
  }
  return absl::OkStatus();
}

Runner Prepare(const Client& client, const Job& job) {
  Call call{.op = job.op, .attrs = job.attrs, .output_buffers = {job.output.data}};
  for (const Array& input : job.inputs) call.inputs.emplace_back(Tensor{input.desc, input.data});
  if (job.calls == 1) return [&client, call] { return client.Execute(call).status(); };
  return [stream = std::make_shared<Stream>(client.OpenStream()), call, &job] {
    return RunBurst(*stream, call, job);
  };
}

}  // namespace
}  // namespace opkiln::bench

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: opkiln_caller HOST:PORT\n";
    return 2;
  }
  opkiln::transport::TuneProcess();
  const opkiln::Client over_socket(argv[1], {.shared_memory = false});
  const opkiln::Client sharing(argv[1]);
  return opkiln::bench::ServeDriver(
      [&](const opkiln::bench::Job& job) -> absl::StatusOr<opkiln::bench::Runner> {
        if (job.shared_memory && !sharing.SharesMemory()) {
          return absl::FailedPreconditionError("the server shares no memory");
        }
        return opkiln::bench::Prepare(job.shared_memory ? sharing : over_socket, job);
      });
}
