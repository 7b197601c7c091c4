// Lets several calls multiply their rows by the same weights, which then leave memory once.
//
// A sum is one chain in the order of its terms, whatever rows are beside it, and the cube reaches
// each row through a table of addresses. So the rows of any calls can be the rows of one launch,
// with no copy and no padding, and each gets the bits that it would get alone.
#pragma once

#include <memory>

#include "kernels/jit/launch.h"
#include "kernels/runtime/step.h"

namespace opkiln {

// Whether a launch that is in no chain, and whose right factor outlives the call, is worth sharing
// and cannot fail.
bool IsShareable(const jit::Launch& launch);

// Whether the two differ only in their rows.
bool CanShare(const ProductRows& a, const ProductRows& b);

// A step that needs no buffers, and does the work of all the parts. It cannot fail. Their buffers
// and their code must outlive it.
std::unique_ptr<const Step> ShareProduct(absl::Span<const ProductRows> parts);

}  // namespace opkiln
