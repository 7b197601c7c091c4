// A REST request is refused with a cause, or gives inputs that are as large as they say.
#include <array>

#include "kernels/tensor/status.h"
#include "service/http/browsers.h"
#include "service/http/json_request.h"
#include "service/http/routes.h"
#include "service/inference/request.h"
#include "tests/fuzz/bytes.h"

namespace opkiln::test {
namespace {

// Mutation seldom finds the frame of a request by itself.
std::string Framed(Bytes& input) {
  constexpr std::array kDatatypes{"FP32", "FP16", "INT8", "UINT64", "BOOL", "BYTES"};
  constexpr std::array kShapes{"[]", "[0]", "[2]", "[2,2]", "[4611686018427387904,4]"};
  constexpr std::array kKeys{R"("data":)", R"("parameters":)", R"("shape":)", R"("other":)"};
  std::string text =
      absl::StrCat(R"({"inputs":[{"name":"A","datatype":")", input.OneOf(kDatatypes));
  absl::StrAppend(&text, R"(","shape":)", input.OneOf(kShapes), ",");
  absl::StrAppend(&text, input.OneOf(kKeys));
  return absl::StrCat(text, input.Rest(), "}]}");
}

absl::Status Parse(Bytes input) {
  static ServerCore& core = *ServerCore::Create({.threads = 1})->release();
  const size_t form = input.Below(5);
  if (form == 0) return http::Route::Match(input.Rest()).status();
  if (form == 1) return http::CheckNotFromPage({.host = input.Rest()}, "localhost");
  const size_t binary_bytes = form == 2 ? input.Below(32) : 0;
  const std::string body = form == 3 ? std::string(input.Rest()) : Framed(input);
  inference::ModelInferRequest request;
  request.set_model_name("Add");
  RETURN_IF_ERROR(
      http::ParseInferRequest(body + std::string(binary_bytes, 'x'), body.size(), request));
  Require(request.raw_input_contents_size() == request.inputs_size());
  CallSpec spec;
  InferEcho echo;
  RETURN_IF_ERROR(DecodeInference(core, "", request, spec, echo));
  for (const CallSpec::Input& tensor : spec.inputs)
    Require(!tensor.desc || tensor.contents->size() == tensor.desc->bytes());
  return absl::OkStatus();
}

}  // namespace
}  // namespace opkiln::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::Status status = opkiln::test::Parse({data, size});
  opkiln::test::Require(status.ok() || (!status.message().empty() && !absl::IsInternal(status)));
  return 0;
}
