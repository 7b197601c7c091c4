// Turns what only the device's compiler reads into C++.
#pragma once

#include <string>

namespace opkiln::cli {

// The entry's name in the plugin. One that is named like a function of the C library, such as
// `div`, needs another.
std::string SymbolOf(const std::string& entry);

// Lines stay as they are.
//
//   before: extern "C" [aicore] void div(GM_ADDR x);   div<<<8, nullptr, stream>>>(x);
//   after:  extern "C"          void opkiln_div(GM_ADDR x);   opkiln_div                 (x);
//
// A launch becomes a plain call, in host code that nothing runs.
std::string ForHostCompiler(std::string preprocessed, const std::string& entry);

}  // namespace opkiln::cli
