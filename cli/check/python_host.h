// Runs the user's Python: operators, which become graphs, and functions that give exact answers.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/check/case.h"
#include "cli/check/python_process.h"
#include "opkiln/client.h"
#include "service/host/json_reader.h"

namespace opkiln::cli::check {

// Python starts with the first request, and again after code that hung or ended it, so that one bad
// case leaves the others running. Not thread-safe.
class PythonHost {
 public:
  struct Options {
    // They define operators.
    std::vector<std::string> files;
    // As PythonProcess::Start takes it.
    std::string python;
    // Tracing may ask this server for shapes.
    std::string target;
    ClientOptions client;
  };

  struct Traced {
    Graph graph;
    // Whether the graph takes its inputs as they are stored, without their formats.
    bool takes_stored = false;
    // By node: the file and line that made it.
    std::map<std::string, std::string> places;
  };

  explicit PythonHost(Options options) : options_(std::move(options)) {}

  // The names of the operators in the files. Without files, it needs no Python.
  absl::StatusOr<std::vector<std::string>> ListOperators();

  absl::StatusOr<Traced> Trace(const Invocation& invocation, const Case& tensors,
                               const std::string& soc, const std::string& engine);

  // Loads the file, and fails if that lacks the function.
  absl::Status Find(const ExpectFunction& function);

  // Calls the case's function, for an exact answer to each output. An answer is ND, in a blocked
  // output's stored shape or its original one. The function gets bfloat16 as that of ml_dtypes, and
  // an output's value as zeros, or None without a shape. If it fails or outlasts --timeout, only
  // its own case is an ERROR.
  absl::StatusOr<std::vector<Tensor>> Expect(const Case& each, const Inputs& inputs);

 private:
  using Json = json_reader::Json;

  absl::Status EnsureStarted();
  // `subject` names the user's code, for an error that Python cannot report itself.
  absl::StatusOr<Json> Ask(absl::string_view subject, const Json& request,
                           absl::Span<const Buffer> elements = {});
  absl::StatusOr<Tensor> ReadTensor(const Json& description);

  const Options options_;
  std::unique_ptr<PythonProcess> process_;
  std::vector<std::string> operators_;
};

}  // namespace opkiln::cli::check
