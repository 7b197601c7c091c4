// One test of one operator, as a case file describes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/check/random_inputs.h"
#include "kernels/tensor/attribute.h"
#include "opkiln/tensor.h"

namespace opkiln::cli::check {

// An omitted optional input is empty.
using Inputs = std::vector<std::optional<Tensor>>;

struct CaseTensor {
  TensorDesc desc;
  // An output may leave its shape to the operator.
  bool has_shape = true;
  // An input's contents, or an output's exact answer.
  std::optional<Tensor> value;
  // For an input without a value.
  RandomSpec random;
  // As the case has them, for Python. TBE gives a bias of one axis its image's format, where `desc`
  // has to say ND, or give it four original axes.
  Format written_format = Format::kNd;
  Shape written_ori_shape;
};

struct CaseAttribute {
  std::string name;
  Attribute value;
  // For an operator in Python, which also has bools and lists of texts.
  std::string json;
};

struct Invocation {
  std::string op;
  std::vector<CaseAttribute> attributes;
  // Set once the name has been looked up.
  enum class Kind : uint8_t { kBuiltIn, kPlugin, kPython } kind = Kind::kBuiltIn;
};

// A function in Python that gives a case's exact answers.
struct ExpectFunction {
  // As the case has it, for messages.
  std::string text;
  // An absolute path.
  std::string file;
  // Empty leaves the choice to Python.
  std::string name;
  // The operator and its attributes, as the case spells them.
  Invocation subject;
};

struct Threshold {
  // A float is off when |got - want| > error * max(1, |want|).
  double error = 0.01;
  // A case fails when more than this share of an output is off. Case files usually say 0.05, but
  // as a default that would hide a wrong tail.
  double share = 0;
};

struct Case {
  // The entry's name, plus the list items that this case takes: "small/float16".
  std::string name;
  // Where its entry is, for messages: `case 2 ("small")`.
  std::string place;
  Invocation subject;
  // The operator that gives the exact answer on the jit engine. By default the subject does.
  std::optional<Invocation> reference;
  // It gives the exact answer in place of a reference.
  std::optional<ExpectFunction> expect;
  // An omitted optional input is empty.
  std::vector<std::optional<CaseTensor>> inputs;
  std::vector<CaseTensor> outputs;
  Threshold threshold;

  const Invocation& exact() const { return reference ? *reference : subject; }
};

}  // namespace opkiln::cli::check
