#include "service/models/graph_table.h"

#include "gtest/gtest.h"
#include "tests/support/matchers.h"

namespace opkiln {
namespace {

using std::chrono::minutes;
using test::Fails;
using test::IsOk;
using testing::ElementsAre;

class GraphTableTest : public testing::Test {
 protected:
  absl::Status Put(const std::string& hash, const std::string& name = "", int64_t bytes = 1,
                   const std::string& caller = "") {
    const auto graph = std::make_shared<LoadedGraph>(std::make_shared<Composite>(hash, bytes));
    return table_.Put(caller, graph, {name}, now_).status();
  }

  std::vector<std::string> Hashes() const {
    std::vector<std::string> hashes;
    for (const GraphTable::Listed& listed : table_.List(""))
      hashes.push_back(listed.graph->composite->hash);
    return hashes;
  }

  GraphTable table_{{.graphs = 3, .names = 2, .bytes = 100, .unused_life = minutes(10)}};
  Time now_;
};

TEST_F(GraphTableTest, LeastRecentlyUsedGraphWithoutANameMakesRoom) {
  ASSERT_THAT(Put(":1", "kept"), IsOk());
  for (const char* hash : {":2", ":3"}) ASSERT_THAT(Put(hash), IsOk());
  ASSERT_NE(table_.Use("", ":2", now_).graph, nullptr);
  ASSERT_THAT(Put(":4"), IsOk());
  EXPECT_THAT(Hashes(), ElementsAre(":4", ":2", ":1"));
  ASSERT_THAT(Put(":5", "", 99), IsOk());
  EXPECT_THAT(Hashes(), ElementsAre(":5", ":1"));
}

TEST_F(GraphTableTest, OnlyGraphsWithoutANameGoWhenUnused) {
  ASSERT_THAT(Put(":1", "kept"), IsOk());
  for (const char* hash : {":2", ":3"}) ASSERT_THAT(Put(hash), IsOk());
  const auto held = table_.Use("", ":2", now_ + minutes(5)).graph;
  table_.EvictUnused(now_ + minutes(9));
  EXPECT_THAT(Hashes(), ElementsAre(":2", ":3", ":1"));
  table_.EvictUnused(now_ + minutes(10));
  EXPECT_THAT(Hashes(), ElementsAre(":2", ":1"));
  table_.EvictUnused(now_ + minutes(15));
  EXPECT_THAT(Hashes(), ElementsAre(":1"));
  EXPECT_EQ(held->composite->hash, ":2");
}

TEST_F(GraphTableTest, RefusalChangesNothingAndConcernsOneCaller) {
  constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
  ASSERT_THAT(Put(":1", "a", 60), IsOk());
  ASSERT_THAT(Put(":2", "", 10), IsOk());
  EXPECT_THAT(Put(":3", "", 41), Fails(kExhausted, "deleted"));
  ASSERT_THAT(Put(":1", "b"), IsOk());
  EXPECT_THAT(Put(":2", "c"), Fails(kExhausted, "2 names"));
  EXPECT_THAT(Put(":3", "a", 41), Fails(kExhausted, "deleted"));
  EXPECT_THAT(Put(":3", "a", 100, "another caller"), IsOk());
  EXPECT_THAT(Hashes(), ElementsAre(":1", ":2"));
  EXPECT_EQ(table_.Use("", "a", now_).graph->composite->hash, ":1");
}

}  // namespace
}  // namespace opkiln
