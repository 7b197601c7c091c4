#include "kernels/jit/jit.h"

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "kernels/jit/backend.h"
#include "kernels/tensor/shape.h"
#include "kernels/tensor/status.h"
#include "llvm-c/Core.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

namespace opkiln {
namespace {

using jit::Backend;

constexpr const char* kSymbol = "kernel";

absl::Status FromLlvm(llvm::Error error) {
  return error ? absl::InternalError("LLVM: " + llvm::toString(std::move(error)))
               : absl::OkStatus();
}

}  // namespace

// ORC only links and unlinks. Code is generated outside it, by back ends that are reused.
struct Jit::Engine {
  Isa isa;
  std::unique_ptr<llvm::orc::LLJIT> linker;
  std::atomic<uint64_t> libraries = 0;
  std::mutex mutex;
  std::vector<std::unique_ptr<Backend>> idle_backends;

  absl::StatusOr<std::unique_ptr<Backend>> TakeBackend() {
    const std::lock_guard lock(mutex);
    if (idle_backends.empty()) return Backend::Create(isa, Backend::Output::kObject);
    std::unique_ptr<Backend> backend = std::move(idle_backends.back());
    idle_backends.pop_back();
    return backend;
  }
};

absl::StatusOr<std::unique_ptr<Jit>> Jit::Create(Isa isa) {
  jit::InitializeLlvm();
  // Kernels name no symbol, so they get no runtime and none of the process's.
  auto linker = llvm::orc::LLJITBuilder()
                    .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                    .setLinkProcessSymbolsByDefault(false)
                    .create();
  if (!linker) return FromLlvm(linker.takeError());
  auto engine = std::make_shared<Engine>();
  engine->isa = isa;
  engine->linker = std::move(*linker);
  return std::unique_ptr<Jit>(new Jit(std::move(engine)));
}

absl::StatusOr<std::string> Jit::Generate(const Routine& routine) {
  ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, engine_->TakeBackend());
  auto object = backend->Generate(routine, kSymbol);
  const std::lock_guard lock(engine_->mutex);
  engine_->idle_backends.push_back(std::move(backend));
  return object;
}

absl::StatusOr<std::shared_ptr<const Code>> Jit::Load(const std::string& object) {
  llvm::orc::LLJIT& linker = *engine_->linker;
  // Each kernel is a library of its own, so that all can have one name.
  llvm::orc::JITDylib& library =
      linker.getExecutionSession().createBareJITDylib(absl::StrCat(engine_->libraries++));
  llvm::Error added = linker.addObjectFile(library, llvm::MemoryBuffer::getMemBufferCopy(object));
  auto address = added ? std::move(added) : linker.lookup(library, kSymbol);
  auto unload = [engine = engine_, &library] {
    llvm::consumeError(engine->linker->getExecutionSession().removeJITDylib(library));
  };
  if (!address) {
    unload();
    return FromLlvm(address.takeError());
  }
  // Code and constants are mapped apart, in whole pages.
  const int64_t page = getpagesize();
  return std::make_shared<const Code>(address->toPtr<RoutineFunction>(),
                                      RoundUp(std::ssize(object), page) + page, std::move(unload));
}

absl::StatusOr<std::shared_ptr<const Code>> Jit::Compile(const Routine& routine) {
  ASSIGN_OR_RETURN(const std::string object, Generate(routine));
  return Load(object);
}

std::string Jit::target() const {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  return absl::StrCat(TraitsOf(isa()).name, ExtraFeatures(isa()), " by LLVM ", major, ".", minor,
                      ".", patch);
}

Isa Jit::isa() const { return engine_->isa; }

absl::StatusOr<std::string> Assemble(const Routine& routine, Isa isa) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                   Backend::Create(isa, Backend::Output::kAssembly));
  return backend->Generate(routine, kSymbol);
}

}  // namespace opkiln
