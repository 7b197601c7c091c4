// An operator or a named graph, as a model of the Open Inference Protocol.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/operator.h"
#include "kernels/tensor/element.h"
#include "service/access/gate.h"
#include "service/models/catalogue.h"

namespace opkiln {

// A request's model and version, such as "Add:float16" for tools that go by the metadata.
struct InferenceName {
  static absl::StatusOr<InferenceName> Parse(absl::string_view name, absl::string_view version);

  // Without the dtype.
  std::string name;
  // For the Catalogue.
  std::string key;
  DType dtype = DType::kFloat32;
};

struct InferenceModel : Callee {
  struct Tensor {
    std::string name;
    DType dtype;
    bool optional = false;
    Shape shape = {kAnySize};
    // None, or one for each axis, which may be empty.
    std::vector<std::string> axis_names;
  };

  InferenceModel(Callee callee, DType listed_dtype);

  // What the metadata lists. Optional inputs that decide a shape are left to parameters, since
  // tools fill every listed input with random values.
  std::vector<Tensor> Inputs() const;
  // It may plan an example call to learn them, until the request is cancelled.
  std::vector<Tensor> Outputs(const RequestInfo& request) const;

  // For a graph, `op` points to this, which has only the names of its inputs and outputs.
  std::shared_ptr<const Operator> signature;
  DType dtype;
};

// The name of the output at this position. A variadic "outputs" goes "outputs_0", "outputs_1".
std::string OutputName(const Operator& op, size_t position);

}  // namespace opkiln
