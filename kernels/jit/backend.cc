#include "kernels/jit/backend.h"

#include <array>
#include <mutex>

#include "kernels/jit/schedules.h"
#include "kernels/tensor/status.h"
#include "llvm-c/Target.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Target/TargetMachine.h"

namespace opkiln::jit {
namespace {

llvm::Function& DeclareRoutine(llvm::Module& module, const std::string& symbol, Isa isa) {
  llvm::LLVMContext& context = module.getContext();
  auto* type = llvm::FunctionType::get(llvm::Type::getInt8Ty(context),
                                       {llvm::PointerType::get(context, 0)}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, symbol, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  // Otherwise a spilled vector may straddle a page, which can halve a kernel's speed.
  function->addFnAttr(llvm::Attribute::getWithStackAlignment(context, llvm::Align(64)));
  // Otherwise LLVM splits 512-bit vectors in two.
  const std::string bits = std::to_string(8 * TraitsOf(isa).register_bytes);
  function->addFnAttr("min-legal-vector-width", bits);
  function->addFnAttr("prefer-vector-width", bits);
  return *function;
}

auto EmitterOf(Schedule schedule) {
  // In the order of Schedule.
  constexpr std::array kEmitters{EmitMap,     EmitTranspose, EmitColumnReduce, EmitColumnScan,
                                 EmitScatter, EmitCube,      EmitMatrixCube,   EmitRowReduce,
                                 EmitRowScan, EmitSort};
  return kEmitters[static_cast<size_t>(schedule)];
}

// Passes that keep the instructions in the order of the IR. To save registers, LLVM's scheduler
// would take the registers of a wide vector through a formula one after another.
class UnscheduledPasses : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    if (pass->getPassID() != &llvm::MachineSchedulerID) PassManager::add(owned.release());
  }
};

}  // namespace

void InitializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    // Strength reduction would take a third of a compile, and makes no kernel faster.
    // No other pass that can be switched off takes over a twentieth.
    if (llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup("disable-lsr")) {
      option->addOccurrence(0, option->ArgStr, "true");
    }
  });
}

// The passes take a tenth of a compile to set up, so they serve one module after another.
struct Backend::Pipeline {
  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream{output};
  Output kind;
  // Each is made when it is first needed.
  std::unique_ptr<llvm::legacy::PassManager> for_cubes;
  std::unique_ptr<llvm::legacy::PassManager> for_vectors;

  absl::StatusOr<llvm::legacy::PassManager*> PassesFor(Schedule schedule) {
    auto& passes = IsCube(schedule) ? for_cubes : for_vectors;
    if (passes) return passes.get();
    auto made = IsCube(schedule) ? std::make_unique<llvm::legacy::PassManager>()
                                 : std::make_unique<UnscheduledPasses>();
    // The IR is already vector code, so no optimisation pass runs before the code generator.
    const auto type = kind == Output::kObject ? llvm::CodeGenFileType::ObjectFile
                                              : llvm::CodeGenFileType::AssemblyFile;
    if (machine->addPassesToEmitFile(*made, stream, nullptr, type)) {
      return absl::InternalError("LLVM cannot generate code for this target");
    }
    passes = std::move(made);
    return passes.get();
  }
};

Backend::Backend(Isa isa, std::unique_ptr<Pipeline> pipeline)
    : isa_(isa), pipeline_(std::move(pipeline)) {}

Backend::~Backend() = default;

absl::StatusOr<std::unique_ptr<Backend>> Backend::Create(Isa isa, Output output) {
  InitializeLlvm();
  const std::string triple(TraitsOf(isa).triple);
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) return absl::InternalError("LLVM: " + error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  auto pipeline = std::make_unique<Pipeline>();
  pipeline->machine.reset(target->createTargetMachine(
      triple, std::string(TraitsOf(isa).cpu), ExtraFeatures(isa), options, llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
  pipeline->kind = output;
  return std::unique_ptr<Backend>(new Backend(isa, std::move(pipeline)));
}

absl::StatusOr<std::string> Backend::Generate(const Routine& routine, const std::string& symbol) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  llvm::Module module(symbol, context);
  module.setTargetTriple(pipeline_->machine->getTargetTriple().str());
  module.setDataLayout(pipeline_->machine->createDataLayout());
  llvm::Function& function = DeclareRoutine(module, symbol, isa_);
  Row::EmitAll(routine, isa_, function, EmitterOf(routine.schedule));

  ASSIGN_OR_RETURN(llvm::legacy::PassManager * passes, pipeline_->PassesFor(routine.schedule));
  pipeline_->output.clear();
  if (llvm::verifyFunction(function, &pipeline_->stream)) {
    return absl::InternalError("the emitter made invalid IR: " + std::string(pipeline_->output));
  }
  passes->run(module);
  return std::string(pipeline_->output);
}

}  // namespace opkiln::jit
