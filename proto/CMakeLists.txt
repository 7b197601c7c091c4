opkiln_proto_library(kiln_proto ${CMAKE_CURRENT_SOURCE_DIR} opkiln/v1/kiln.proto STUBS)
opkiln_proto_library(inference_proto ${CMAKE_CURRENT_SOURCE_DIR} inference/inference.proto)
opkiln_proto_library(onnx_proto ${CMAKE_CURRENT_SOURCE_DIR} onnx/model.proto)
opkiln_library(wire
  SOURCES auto_dtype.cc convert.cc frame.cc
  PUBLIC opkiln_kiln_proto opkiln_tensor)
opkiln_library(message_json
  SOURCES message_json.cc
  PUBLIC absl::statusor protobuf::libprotobuf nlohmann_json::nlohmann_json)
