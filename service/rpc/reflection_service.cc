#include "service/rpc/reflection_service.h"

#include <set>

#include "google/protobuf/descriptor.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "grpc/reflection/v1alpha/reflection.pb.h"

namespace opkiln::rpc {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
// Both versions of the service have these messages, which differ only in their package.
using Request = grpc::reflection::v1::ServerReflectionRequest;
using Response = grpc::reflection::v1::ServerReflectionResponse;

void SetNotFound(const std::string& name, Response& response) {
  response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
  response.mutable_error_response()->set_error_message("nothing is called " + Quote(name));
}

void SetFile(const FileDescriptor* file, const std::string& name, Response& response) {
  if (file == nullptr) {
    SetNotFound(name, response);
    return;
  }
  google::protobuf::FileDescriptorProto proto;
  file->CopyTo(&proto);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
}

Response Answer(const Methods& methods, const Request& request) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  Response response;
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    std::set<std::string> services;
    for (const Method& method : methods) {
      services.emplace(method.descriptor().service()->full_name());
    }
    auto& list = *response.mutable_list_services_response();
    for (const std::string& service : services) list.add_service()->set_name(service);
  } else if (request.has_file_by_filename()) {
    const std::string& name = request.file_by_filename();
    SetFile(pool.FindFileByName(name), name, response);
  } else if (request.has_file_containing_symbol()) {
    const std::string& name = request.file_containing_symbol();
    SetFile(pool.FindFileContainingSymbol(name), name, response);
  } else if (request.has_all_extension_numbers_of_type()) {
    // No message here has extensions.
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    SetNotFound(request.file_containing_extension().containing_type(), response);
  }
  return response;
}

class ReflectionHandler final : public Handler {
 public:
  ReflectionHandler(const Endpoint& where, Method& method, const Methods* methods)
      : Handler(where, method), methods_(*methods) {}

 private:
  void OnMessage(grpc::ByteBuffer& bytes) override {
    Request request;
    absl::Status status = endpoint().gate.Check(info());
    if (status.ok()) status = wire::Parse(bytes, request);
    if (status.ok()) {
      stream().Write(Serialize(Answer(methods_, request)), Await(on_written_));
    } else {
      Refuse(status);
    }
  }

  void OnEndOfInput() override { Finish(absl::OkStatus()); }
  // Tools keep this stream open while they make their calls, so it must not hold up the exit.
  bool DelaysExit() const override { return false; }

  const Methods& methods_;
  Completion on_written_ = Completes([this](bool ok) {
    if (ok) Read();
  });
};

}  // namespace

void AddReflectionMethods(Methods& methods) {
  for (const FileDescriptor* version :
       {Request::descriptor()->file(),
        grpc::reflection::v1alpha::ServerReflectionRequest::descriptor()->file()}) {
    methods.emplace_back(std::string(version->service(0)->method(0)->full_name()), Method::Rules{},
                         HandledBy<ReflectionHandler>(&methods));
  }
}

}  // namespace opkiln::rpc
