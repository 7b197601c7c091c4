// What happens to a draft between its conversion and its linking.
#pragma once

#include "service/models/plugin_set.h"
#include "service/onnx/draft.h"
#include "service/onnx/problems.h"

namespace opkiln::onnx {

// Gives operators that a tool has written out as several nodes the precision of the built-in ones.
// Each node rounds its result, which can cost such a formula its digits. The earlier nodes of a
// formula stay, until pruning drops those that nothing else reads.
//
//   before: Log(ReduceSum(Exp(x)))
//   after:  ReduceLogSumExp(x)
void RestorePrecision(Draft& draft);

// No dtype has 4 bits, so such a weight is a list of bytes. Each of its readers gets a node that
// unpacks it, which fuses into the reader. Bytes behave as 4-bit integers only until they are
// computed with, so any use but movement, a cast or dequantisation is a problem.
//
//   before: DequantizeLinear(w: int4[64,32], scale)
//   after:  DequantizeLinear(Unpack4Bit(w: uint8[1024]), scale)
void UnpackFourBitWeights(Draft& draft, Problems& problems);

// Holds each node to its operator's definition, as far as that is possible without shapes. The
// outputs of a node with a problem become unknown.
void CheckNodes(Draft& draft, const PluginSet& plugins, Problems& problems);

// A Dropout that may train draws random numbers, which only a host operator can. So it becomes a
// TrainingDropout, unless its training_mode is a constant or a weight that has been read and is
// false. No node may have a problem.
void MarkTrainingDropouts(Draft& draft);

// Lets bodies read an equal weight in place of their own. The weights must have their digests.
// Gives whether any weight went.
bool ShareEqualWeights(Draft& draft);

}  // namespace opkiln::onnx
