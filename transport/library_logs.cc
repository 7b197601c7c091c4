#include "transport/library_logs.h"

#include "absl/strings/match.h"
#include "grpcpp/version_info.h"

// From 1.65 on, gRPC logs through Abseil, as does the protobuf that it needs.
#if GRPC_CPP_VERSION_MINOR >= 65

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"

namespace opkiln::transport {
namespace {

class Forwarder final : public absl::LogSink {
 public:
  explicit Forwarder(LibraryLogSink sink) : sink_(sink) {}

  void Send(const absl::LogEntry& entry) override {
    sink_(absl::StrContains(entry.source_filename(), "protobuf") ? "protobuf" : "grpc",
          entry.text_message(), entry.log_severity() == absl::LogSeverity::kFatal);
  }

 private:
  LibraryLogSink sink_;
};

}  // namespace

void RedirectLibraryLogs(LibraryLogSink sink) {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(new Forwarder(sink));
}

}  // namespace opkiln::transport

#else

#include "google/protobuf/stubs/logging.h"
#include "grpc/support/log.h"

namespace opkiln::transport {

void RedirectLibraryLogs(LibraryLogSink sink) {
  static const LibraryLogSink kSink = sink;
  gpr_set_log_function([](gpr_log_func_args* line) {
    kSink("grpc", line->message, absl::StartsWith(line->message, "assertion failed"));
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& message) {
        kSink("protobuf", message, level == google::protobuf::LOGLEVEL_FATAL);
      });
}

}  // namespace opkiln::transport

#endif
