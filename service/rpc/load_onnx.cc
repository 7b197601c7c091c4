// LoadOnnx.
#include <algorithm>

#include "service/exec/transfer_guard.h"
#include "service/models/graph_messages.h"
#include "service/onnx/importer.h"
#include "service/request/checks.h"
#include "service/rpc/kiln_service.h"

namespace opkiln::rpc {
namespace {

// A model's files, by asking the client for each part.
class ClientFiles final : public onnx::ModelFiles {
 public:
  ClientFiles(BlockingHandler& rpc, TransferGuard& guard, int64_t size)
      : rpc_(rpc), guard_(guard), size_(size) {}

  int64_t size() const override { return size_; }

  absl::StatusOr<std::vector<Size>> SizesOf(absl::Span<const std::string> files) override {
    std::vector<Size> sizes;
    while (sizes.size() < files.size()) {
      v1::LoadOnnxResponse question;
      for (size_t i = sizes.size(), bytes = 0; i < files.size() && bytes < kLargestQuestion; ++i) {
        question.add_files(files[i]);
        // The answer may have a text for each.
        bytes += files[i].size() + 256;
      }
      RETURN_IF_ERROR(Send(question));
      RETURN_IF_ERROR(Receive());
      if (answer_.files_size() != question.files_size() || !answer_.data().empty()) {
        return Fail(InvalidArgument("the server asked about ", question.files_size(),
                                    " files, but the answer has ", answer_.files_size()));
      }
      for (const v1::ExternalFile& file : answer_.files()) {
        sizes.push_back(file.problem().empty()
                            ? Size(std::min<uint64_t>(file.size(), INT64_MAX))
                            : Abridged(absl::InvalidArgumentError(file.problem())));
      }
    }
    return sizes;
  }

  absl::Status Read(absl::Span<const Range> ranges) override {
    while (!ranges.empty()) {
      v1::LoadOnnxResponse question;
      const size_t count = AddRanges(ranges, question);
      if (!question.ranges().empty()) {
        question.set_weight_bytes(std::exchange(weight_bytes_, 0));
        RETURN_IF_ERROR(Send(question));
        RETURN_IF_ERROR(Fill(ranges.first(count)));
      }
      ranges.remove_prefix(count);
    }
    return absl::OkStatus();
  }

  void ExpectWeights(int64_t bytes) override { weight_bytes_ = bytes; }

  // Why the exchange has broken off, if it has.
  const absl::Status& failure() const { return failure_; }

 private:
  static constexpr size_t kLargestQuestion = 512 * kKiB;

  // Asks for as many as fit, and says how many. Neighbours become one range.
  static size_t AddRanges(absl::Span<const Range> ranges, v1::LoadOnnxResponse& question) {
    v1::FileRange* last = nullptr;
    size_t count = 0;
    for (size_t bytes = 0; count < ranges.size() && bytes < kLargestQuestion; ++count) {
      const Range& range = ranges[count];
      if (range.size == 0) continue;
      if (last == nullptr || last->file() != range.file ||
          std::cmp_not_equal(last->offset() + last->size(), range.offset)) {
        last = question.add_ranges();
        last->set_file(std::string(range.file));
        last->set_offset(range.offset);
        bytes += range.file.size() + 32;
      }
      last->set_size(last->size() + range.size);
    }
    return count;
  }

  absl::Status Fill(absl::Span<const Range> ranges) {
    absl::string_view unread;
    for (const Range& range : ranges) {
      for (int64_t done = 0; done < range.size;) {
        if (unread.empty()) {
          RETURN_IF_ERROR(Receive());
          unread = answer_.data();
          if (!answer_.files().empty()) {
            return Fail(InvalidArgument("the server asked for bytes, but the answer has files"));
          }
        }
        const size_t count =
            unread.copy(reinterpret_cast<char*>(range.to + done), range.size - done);
        unread.remove_prefix(count);
        done += static_cast<int64_t>(count);
      }
    }
    if (unread.empty()) return absl::OkStatus();
    return Fail(InvalidArgument(unread.size(), " more bytes came than the server asked for"));
  }

  absl::Status Send(const v1::LoadOnnxResponse& question) {
    RETURN_IF_ERROR(failure_);
    return guard_.Await([&] { return rpc_.Write(question); }) ? absl::OkStatus() : Fail(Gone());
  }

  absl::Status Receive() {
    absl::StatusOr<bool> came;
    guard_.Await([&] { return (came = rpc_.ReadMessage(answer_)).ok(); });
    if (!came.ok()) return Fail(came.status());
    if (!*came) {
      return Fail(rpc_.is_cancelled() ? Gone()
                                      : InvalidArgument("the client ended its messages before it "
                                                        "had sent what the server asked for"));
    }
    guard_.Count(std::ssize(answer_.data()));
    return absl::OkStatus();
  }

  static absl::Status Gone() {
    return absl::CancelledError("the client went away, stalled or was too slow");
  }

  absl::Status Fail(absl::Status status) { return failure_ = std::move(status); }

  BlockingHandler& rpc_;
  TransferGuard& guard_;
  const int64_t size_;
  v1::LoadOnnxRequest answer_;
  // For the next question.
  int64_t weight_bytes_ = 0;
  absl::Status failure_;
};

}  // namespace

absl::Status KilnService::LoadOnnx(BlockingHandler& rpc) {
  v1::LoadOnnxRequest start;
  RETURN_IF_ERROR(rpc.ReadMessage(start).status());
  if (!start.data().empty() || !start.files().empty()) {
    return InvalidArgument("the first message has no data and no files; the server asks for them");
  }
  // Far beyond any file, and far from overflow.
  RETURN_IF_ERROR(CheckLimit("the model", std::min<uint64_t>(start.size(), INT64_MAX),
                             int64_t{1} << 50, "bytes"));
  RETURN_IF_ERROR(CheckLimit("override", start.override_size(), kMostInputs, "names"));
  RETURN_IF_ERROR(CheckLimit("plugins", start.plugins_size(), kMostNodes, "names"));
  ASSIGN_OR_RETURN(const GraphTable::Naming naming, NamingOf(start));
  RETURN_IF_ERROR(core_.CheckServing());
  TransferGuard guard(core_.stall_timeout(), [&rpc] { rpc.Cancel(); });
  ClientFiles files(rpc, guard, static_cast<int64_t>(start.size()));
  const onnx::ImportRequest request{
      .overridden = {start.override().begin(), start.override().end()},
      .plugins = {start.plugins().begin(), start.plugins().end()},
      .caller = rpc.info().caller,
      .naming = naming,
      .load = {.soc = start.soc(),
               .is_cancelled = [&] { return rpc.is_cancelled(); },
               .on_reserved = std::bind_front(&TransferGuard::Reserve, &guard)}};
  v1::LoadOnnxResponse response;
  if (start.check_only()) {
    const auto graph = onnx::CheckModel(files, core_.loader(), request);
    RETURN_IF_ERROR(files.failure());
    RETURN_IF_ERROR(graph.status());
    DescribeSignature(**graph, *response.mutable_loaded()->mutable_graph());
  } else {
    const auto graph = onnx::Import(files, core_.loader(), request);
    RETURN_IF_ERROR(files.failure());
    RETURN_IF_ERROR(graph.status());
    RETURN_IF_ERROR(Register(rpc.info(), *graph, naming, *response.mutable_loaded()));
  }
  rpc.WriteLast(response);
  return absl::OkStatus();
}

}  // namespace opkiln::rpc
