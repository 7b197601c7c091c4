opkiln_library(transport
  SOURCES eager_waiter.cc library_logs.cc process.cc ring_pipe.cc session_socket.cc shared_file.cc
  PUBLIC opkiln_tensor protobuf::libprotobuf ${grpc_library}
  PRIVATE absl::synchronization absl::time)
