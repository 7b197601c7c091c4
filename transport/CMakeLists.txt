opkiln_library(transport
  SOURCES eager_waiter.cc library_logs.cc process.cc
  PUBLIC opkiln_tensor protobuf::libprotobuf ${grpc_library}
  PRIVATE absl::synchronization)
