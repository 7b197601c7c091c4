// Whatever a case can name: the server's built-ins and plugins, and operators in Python.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/check/case.h"
#include "cli/check/python_host.h"
#include "opkiln/client.h"

namespace opkiln::cli::check {

class Operators {
 public:
  // `python` must outlive the result.
  static absl::StatusOr<Operators> List(const Client& client, PythonHost& python);

  // Gives the case's names their real spellings, and checks that it has a source of exact answers.
  // An error names the field.
  absl::Status Resolve(Case& each) const;

  // `call` has the case's inputs, the SoC and the engine.
  absl::StatusOr<Result> Run(const Invocation& invocation, const Case& each, Call call) const;

 private:
  Operators(Client client, PythonHost& python) : client_(std::move(client)), python_(&python) {}

  // If a Python operator and a built-in both match, as less and Less do, `prefers_python` decides.
  absl::Status Resolve(Invocation& invocation, bool prefers_python) const;

  Client client_;
  PythonHost* python_;
  std::vector<std::string> python_names_;
  std::vector<OperatorInfo> served_;
};

}  // namespace opkiln::cli::check
