// Headers that today's NumPy does not write. tests/e2e/test_cli_npy.py has those that it does.
#include "cli/common/tensors/npy.h"

#include <random>

#include "gtest/gtest.h"
#include "tests/clients/support.h"

namespace opkiln::cli {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

constexpr const char* kHeader = "{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3), }\n";

std::string FileOf(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string Sample() { return FileOf(kHeader, "\0\1\0\4\0\2\0\5\0\3\1\0"s); }

// A buffer of the exact size lets a sanitizer see a read past its end.
absl::StatusOr<Tensor> Parse(const std::string& bytes) {
  return ParseNpy(Tensor::FromVector({}, std::vector<char>(bytes.begin(), bytes.end())).data);
}

TEST(Npy, BigEndianColumnsBecomeLittleEndianRows) {
  const Tensor tensor = Parse(Sample()).value();
  EXPECT_EQ(ToString(tensor.desc), "uint16[2,3]");
  EXPECT_THAT(Values<uint16_t>(tensor), ElementsAre(1, 2, 3, 4, 5, 256));
}

TEST(Npy, HeaderMayBeSpelledAsAnyPythonWouldReadIt) {
  for (const char* header : {
           "{'descr': '|V2', 'fortran_order': False, 'shape': (1L, 2L), }      \n",
           "{u'shape':(1,2,),u'fortran_order':False,u'descr':u'<V2'}",
           R"( { "fortran_order" : False , "shape" : ( 1 , 2 ) , "descr" : "V2" } )",
       }) {
    const Tensor tensor = Parse(FileOf(header, "\1\0\2\0"s)).value();
    EXPECT_EQ(ToString(tensor.desc), "bfloat16[1,2]") << header;
    EXPECT_THAT(Values<uint8_t>(tensor), ElementsAre(1, 0, 2, 0)) << header;
  }
}

TEST(Npy, MalformedHeaderNamesTheCause) {
  const std::string start = "{'descr': '<f4', 'fortran_order': False";
  for (const auto& [header, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "expected { at the end"},
           {start + "}", "shape is missing"},
           {start + " 'shape': ()}", "expected a comma or }"},
           {start + ", 'descr': '<f8'}", "descr comes twice"},
           {start + ", 'colour': 1}", "unknown key \"colour\""},
           {start + ", 'shape': 3}", "expected a tuple"},
           {start + ", 'shape': (2.5,)}", "\"2.5\" is not a size"},
           {start + ", 'shape': (-1,)}", "negative size"},
           {start + ", 'shape': (1,1,1,1,1,1,1,1,1,1,1,1,1)}", "rank 13"},
           {start + ", 'shape': (4294967296, 4294967296)}", "multiply past"},
           {start + ", 'shape': (1099511627776,)}", "truncated: float32[1099511627776]"},
           {start + ", 'shape': ()} x", "expected only padding"},
           {"{'fortran_order': 1}", "expected True or False"},
           {"{'descr': ''}", "unknown type"},
           {"{'descr", "expected a string"}}) {
    EXPECT_THAT(Parse(FileOf(header)), IsInvalid(cause)) << header;
  }
  EXPECT_THAT(Parse("\x93NUMPY\4\0\0\0"s), IsInvalid("version 4.0"));
  EXPECT_THAT(Parse("\x93NUMPY\2\0\xff\xff\xff\xff"s), IsInvalid("header claims 4 GiB"));
}

TEST(Npy, EveryTruncationIsNamed) {
  const std::string file = Sample();
  for (size_t size = 1; size < file.size(); ++size) {
    EXPECT_THAT(Parse(file.substr(0, size)), IsInvalid("truncated")) << size;
  }
}

TEST(Npy, DamagedFileIsRefusedOrConsistent) {
  std::mt19937 random(1);
  for (int round = 0; round < 50'000; ++round) {
    std::string file = Sample();
    for (int change = round % 3; change >= 0; --change) {
      const char byte = round % 2 ? static_cast<char>(random()) : file[random() % file.size()];
      file[random() % file.size()] = byte;
    }
    const absl::StatusOr<Tensor> tensor = Parse(file);
    ASSERT_TRUE(tensor.ok() ? tensor->data.size() == tensor->desc.bytes()
                            : absl::IsInvalidArgument(tensor.status()))
        << testing::PrintToString(file);
  }
}

}  // namespace
}  // namespace opkiln::cli
