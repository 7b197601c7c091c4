// LLVM's code generator for one instruction set.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/ir/routine.h"
#include "kernels/jit/isa.h"

namespace opkiln::jit {

// For one thread at a time. Its first use costs as much as a compile, so keep it.
class Backend {
 public:
  enum class Output : uint8_t { kObject, kAssembly };

  static absl::StatusOr<std::unique_ptr<Backend>> Create(Isa isa, Output output);
  ~Backend();

  // The routine as a function called `symbol`.
  absl::StatusOr<std::string> Generate(const Routine& routine, const std::string& symbol);

 private:
  struct Pipeline;

  Backend(Isa isa, std::unique_ptr<Pipeline> pipeline);

  Isa isa_;
  std::unique_ptr<Pipeline> pipeline_;
};

// Safe to call again, and from any thread.
void InitializeLlvm();

}  // namespace opkiln::jit
