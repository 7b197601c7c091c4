// Examples of the C++ client, beyond those of docs/cpp.md. client_test.cc checks what they print.
#pragma once

#include <iostream>
#include <string>

#include "opkiln/client.h"

// Adds in place, in shared memory. Prints "3".
inline absl::Status PrintDoubled(const opkiln::Client& client) {
  absl::StatusOr<opkiln::Tensor> x = client.Empty({opkiln::DType::kFloat32, {1 << 20}});
  if (!x.ok()) return x.status();
  for (float& each : x->As<float>()) each = 1.5F;
  absl::StatusOr<opkiln::Result> result =
      client.Execute({.op = "Add", .inputs = {*x, *x}, .output_buffers = {x->data}});
  if (!result.ok()) return result.status();
  std::cout << x->As<float>()[0] << '\n';
  return absl::OkStatus();
}

// Converts a tensor to a blocked format. Prints "int8[1,1,1,1,32]:NC1HWC0:NHWC[1,1,1,3]".
inline absl::Status PrintBlocked(const opkiln::Client& client) {
  auto pixel = opkiln::Tensor::FromVector<int8_t>(
      {opkiln::DType::kInt8, {1, 1, 1, 3}, opkiln::Format::kNhwc}, {10, 20, 30});
  absl::StatusOr<opkiln::Result> result =
      client.Execute({.op = "TransData", .inputs = {pixel}, .attrs = {{"dst_format", "NC1HWC0"}}});
  if (!result.ok()) return result.status();
  std::cout << ToString(result->outputs[0].desc) << '\n';
  return absl::OkStatus();
}

// Uploads a tensor, and calls with its handle. Prints "60".
inline absl::Status PrintResidentSum(const opkiln::Client& client) {
  absl::StatusOr<opkiln::Tensor> weights = client.Upload(
      opkiln::Tensor::FromVector<float>({opkiln::DType::kFloat32, {3}}, {10, 20, 30}));
  if (!weights.ok()) return weights.status();
  absl::StatusOr<opkiln::Result> sum = client.Execute({.op = "ReduceSum", .inputs = {*weights}});
  if (!sum.ok()) return sum.status();
  std::cout << sum->outputs[0].As<float>()[0] << '\n';
  return client.Release({weights->handle}).status();
}

// Reads a sequence. Prints "5 6".
inline absl::Status PrintParts(const opkiln::Client& client) {
  auto x = opkiln::Tensor::FromVector<float>({opkiln::DType::kFloat32, {2}}, {5, 6});
  absl::StatusOr<opkiln::Result> result = client.Execute({.op = "SplitToSequence", .inputs = {x}});
  if (!result.ok()) return result.status();
  for (const opkiln::Tensor& part : result->outputs[0].items)
    std::cout << part.As<float>()[0] << ' ';
  std::cout << '\n';
  return absl::OkStatus();
}

// Sends a graph with a call. Prints "4 4".
inline absl::Status PrintGaps(const opkiln::Client& client) {
  absl::StatusOr<opkiln::Graph> gap = opkiln::Graph::Create(
      {{"x"}, {"y"}}, {{"difference", "Sub", {"x", "y"}}, {"gap", "Abs", {"difference"}}}, {"gap"});
  if (!gap.ok()) return gap.status();
  auto x = opkiln::Tensor::FromVector<float>({opkiln::DType::kFloat32, {2}}, {1, 9});
  auto y = opkiln::Tensor::FromVector<float>({opkiln::DType::kFloat32, {}}, {5});
  absl::StatusOr<opkiln::Result> result = client.Execute({.inputs = {x, y}, .graph = *gap});
  if (!result.ok()) return result.status();
  for (float each : result->outputs[0].As<float>()) std::cout << each << ' ';
  std::cout << '\n';
  return absl::OkStatus();
}

// Registers a graph with a weight under a name. Prints "11".
inline absl::Status PrintScore(const opkiln::Client& client) {
  constexpr auto kFloat = opkiln::DType::kFloat32;
  const opkiln::ShapePattern rows{{opkiln::kAnySize, 2}};
  absl::StatusOr<opkiln::Graph> score =
      opkiln::Graph::Create({{"x", kFloat, rows}}, {{"y", "MatMul", {"x", "w"}}}, {"y"},
                            {{"w", opkiln::Tensor::FromVector<float>({kFloat, {2}}, {3, 4})}});
  if (!score.ok()) return score.status();
  if (auto put = client.PutGraph(*score, "score"); !put.ok()) return put.status();
  auto x = opkiln::Tensor::FromVector<float>({kFloat, {1, 2}}, {1, 2});
  absl::StatusOr<opkiln::Result> result = client.Execute({.op = "score", .inputs = {x}});
  if (!result.ok()) return result.status();
  std::cout << result->outputs[0].As<float>()[0] << '\n';
  return client.DeleteGraph("score");
}

// Connects with a token, over TLS.
inline opkiln::Client ConnectSecurely(const std::string& token) {
  return opkiln::Client("kiln.example:50051", {.token = token, .root_cert = "ca.pem"});
}
