#include "tests/kernels/harness.h"

#include <cstring>
#include <map>

#include "kernels/runtime/kernel_step.h"
#include "tests/support/fenced.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

template <typename Next>
Array Fill(const TensorDesc& desc, Next next) {
  Array array{desc, Fenced(desc.bytes())};
  for (int64_t offset = 0; offset < desc.bytes(); offset += SizeOf(desc.dtype)) {
    EXPECT_THAT(StoreNumber(next(), desc.dtype, array.data.data() + offset), IsOk());
  }
  return array;
}

std::shared_ptr<const Code> CodeOf(const Executable::Symbol& symbol, Isa isa) {
  static auto& jits = *new std::map<Isa, std::unique_ptr<Jit>>;
  static auto& compiled = *new std::map<std::pair<Isa, std::string>, std::shared_ptr<const Code>>;
  if (!jits[isa]) jits[isa] = Must(Jit::Create(isa));
  auto& code = compiled[{isa, std::string(symbol.key)}];
  if (!code) code = Must(jits[isa]->Compile(*symbol.routine));
  return code;
}

}  // namespace

double Array::operator[](int64_t index) const {
  return ToDouble(LoadNumber(desc.dtype, data.data() + index * SizeOf(desc.dtype)));
}

std::vector<double> Array::Values() const {
  std::vector<double> values(desc.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = (*this)[i];
  return values;
}

std::string Array::Bytes() const {
  return {reinterpret_cast<const char*>(data.data()), static_cast<size_t>(data.size())};
}

Array MakeArray(const TensorDesc& desc, const std::vector<double>& values) {
  size_t next = 0;
  return Fill(desc, [&] { return values.at(next++); });
}

Array WholeArray(const TensorDesc& desc, int low, int high, std::mt19937& random) {
  return Fill(desc, [&] { return std::uniform_int_distribution<int64_t>(low, high)(random); });
}

Array RealArray(const TensorDesc& desc, std::mt19937& random) {
  std::normal_distribution<double> normal;
  return Fill(desc, [&] { return normal(random); });
}

Graph OneNode(const std::string& op, const std::vector<TensorDesc>& inputs,
              const Attributes& attributes) {
  Graph graph{.nodes = {{.op = op, .attributes = attributes}}, .outputs = {{.node = 0}}};
  for (int i = 0; i < std::ssize(inputs); ++i) {
    graph.inputs.push_back({inputs[i]});
    graph.nodes[0].inputs.emplace_back(Graph::Edge{.index = i});
  }
  return graph;
}

Compiled Build(const Graph& graph, const Soc& soc, Isa isa, Multiplier multiplier) {
  const auto plan = std::make_shared<const jit::Plan>(Must(PlanForJit(graph, soc, multiplier)));
  Compiled compiled{ToExecutable(plan), plan};
  for (Executable::Symbol& symbol : compiled.symbols) symbol.code = CodeOf(symbol, isa);
  return compiled;
}

Executable WithCode(Executable executable) {
  for (Executable::Symbol& symbol : executable.symbols) {
    symbol.code = CodeOf(symbol, HostIsas().front());
  }
  return executable;
}

std::vector<Array> Run(const Executable& executable, const std::vector<Array>& inputs) {
  const BufferAssignment& plan = *executable.memory;
  std::vector<Buffer> buffers;
  buffers.reserve(plan.buffers.size());
  for (const Array& input : inputs) buffers.push_back(input.data);
  AddBuffers(plan, buffers, Fenced);
  for (const auto& step : executable.steps) {
    for (int64_t tile = step->traits().tiles; tile > 0; --tile) {
      EXPECT_THAT(step->Run({buffers}, tile - 1, tile), IsOk());
    }
  }
  std::vector<Array> outputs;
  outputs.reserve(plan.outputs.size());
  for (const auto& [desc, buffer, room] : plan.outputs) outputs.push_back({desc, buffers[buffer]});
  return outputs;
}

Array RunOp(const std::string& op, const std::vector<Array>& inputs, const Attributes& attributes,
            const Soc& soc, Isa isa) {
  std::vector<TensorDesc> descs;
  descs.reserve(inputs.size());
  for (const Array& input : inputs) descs.push_back(input.desc);
  return Run(Build(OneNode(op, descs, attributes), soc, isa), inputs).front();
}

}  // namespace opkiln::test
