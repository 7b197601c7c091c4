#include "cli/check/python_tracer.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "kernels/tensor/status.h"
#include "service/host/json_reader.h"

namespace opkiln::cli::check {
namespace {

using json_reader::Json;

constexpr int kChildSocket = 3;
// The program exits silently if it lacks the client, so that the next Python is tried. Its gRPC
// may not know the experiments that TuneProcess names.
constexpr const char* kProgram =
    "import os\nos.environ.pop('GRPC_EXPERIMENTS', None)\n"
    "try:\n from opkiln._check import main\nexcept ImportError:\n raise SystemExit\nmain(3)";

std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json Describe(const CaseTensor& tensor) {
  const TensorDesc& desc = tensor.desc;
  Json json{{"dtype", std::string(Name(desc.dtype))},
            {"shape", desc.shape},
            {"format", std::string(Name(desc.format))}};
  if (!IsBlocked(desc.format)) return json;
  json["ori_shape"] = desc.ori_shape;
  json["ori_format"] = std::string(Name(desc.ori_format));
  return json;
}

absl::StatusOr<Json> ParseAnswer(const std::string& line) {
  Json answer = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!answer.is_object()) return absl::InternalError("Python answered " + Quote(line));
  if (answer["error"].is_string()) return InvalidArgument(answer["error"].get<std::string>());
  return answer;
}

std::vector<std::string> Pythons(const std::string& chosen) {
  if (!chosen.empty()) return {chosen};
  std::error_code ignored;
  const std::filesystem::path binary = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const std::filesystem::path checkout = binary.parent_path().parent_path();
  if (!exists(checkout / "clients/python", ignored)) return {"python3"};
  return {"python3", checkout / ".venv/bin/python"};
}

}  // namespace

std::unique_ptr<PythonTracer> PythonTracer::Spawn(const std::string& python) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return nullptr;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], kChildSocket);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  std::array<std::string, 3> words{python, "-uBc", kProgram};
  std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
  pid_t process = 0;
  const int error =
      posix_spawnp(&process, python.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    return nullptr;
  }
  std::unique_ptr<PythonTracer> tracer(new PythonTracer(process, ends[0]));
  return tracer->ReadLine().ok() ? std::move(tracer) : nullptr;
}

absl::StatusOr<std::unique_ptr<PythonTracer>> PythonTracer::Start(const Options& options) {
  const std::vector<std::string> pythons = Pythons(options.python);
  for (const std::string& python : pythons) {
    if (std::unique_ptr<PythonTracer> tracer = Spawn(python)) {
      RETURN_IF_ERROR(tracer->Load(options));
      return tracer;
    }
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "--operators needs a Python that can import opkiln, unlike ", absl::StrJoin(pythons, " and "),
      "; install the client with pip, or name another with --python"));
}

PythonTracer::~PythonTracer() {
  close(socket_);
  kill(process_, SIGKILL);  // User code may be looping, and has nothing to save.
  waitpid(process_, nullptr, 0);
}

absl::Status PythonTracer::Load(const Options& options) {
  const ClientOptions& client = options.client;
  const Json access{{"token", client.token},
                    {"tls", client.tls},
                    {"root_cert", client.root_cert},
                    {"client_cert", client.client_cert},
                    {"client_key", client.client_key}};
  ASSIGN_OR_RETURN(
      const std::string line,
      Exchange(Dump({{"files", options.files}, {"target", options.target}, {"access", access}})));
  ASSIGN_OR_RETURN(Json answer, ParseAnswer(line));
  for (const Json& name : answer["operators"]) {
    if (name.is_string()) operators_.push_back(name);
  }
  const timeval timeout = absl::ToTimeval(absl::FromChrono(client.timeout));
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
  return absl::OkStatus();
}

absl::StatusOr<PythonTracer::Traced> PythonTracer::Trace(const Invocation& invocation,
                                                         const Case& tensors,
                                                         const std::string& soc,
                                                         const std::string& engine) {
  Json request{{"op", invocation.op},
               {"soc", soc},
               {"engine", engine},
               {"inputs", Json::array()},
               {"attributes", Json::object()}};
  for (const auto& input : tensors.inputs)
    request["inputs"].push_back(input ? Describe(*input) : Json());
  for (const CaseTensor& output : tensors.outputs) request["outputs"].push_back(Describe(output));
  for (const CaseAttribute& each : invocation.attributes)
    request["attributes"][each.name] = each.json;
  ASSIGN_OR_RETURN(const std::string line, Exchange(Dump(request)));
  ASSIGN_OR_RETURN(Json answer, ParseAnswer(line));
  const Json& text = answer["graph"];
  ASSIGN_OR_RETURN(Graph graph, Graph::FromJson(text.is_string() ? text.get<std::string>() : ""));
  Traced traced{std::move(graph), answer["takes_stored"] == true};
  for (const auto& [node, place] : answer["places"].items()) {
    if (place.is_string()) traced.places[node] = place;
  }
  return traced;
}

absl::StatusOr<std::string> PythonTracer::Exchange(const std::string& request) const {
  const std::string line = request + "\n";
  // If this fails, so does the read.
  send(socket_, line.data(), line.size(), MSG_NOSIGNAL);
  return ReadLine();
}

absl::StatusOr<std::string> PythonTracer::ReadLine() const {
  std::string line;
  std::array<char, 4096> block{};
  while (!line.ends_with('\n')) {
    const ssize_t count = read(socket_, block.data(), block.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && errno == EAGAIN) {
      shutdown(socket_, SHUT_RDWR);  // A late answer must not pass for the next one.
      return absl::DeadlineExceededError("Python traced the operator for longer than --timeout");
    }
    if (count <= 0) return absl::UnavailableError("the Python process of --operators has stopped");
    line.append(block.data(), count);
  }
  return line;
}

}  // namespace opkiln::cli::check
