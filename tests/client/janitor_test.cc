#include "mxq/client/cpp/janitor.h"

#include <gmock/gmock.h>

#include <future>
#include <string>
#include <vector>

namespace mxq::test {
namespace {

TEST(Janitor, TriesAgainWithWhatHasComeSince) {
  std::promise<void> first_try;
  std::promise<std::vector<std::string>> done;
  int tries = 0;
  Janitor janitor([&](const std::vector<std::string>& tags) {
    if (tries++ == 0) first_try.set_value();
    if (tags.size() == 2) done.set_value(tags);
    return tags.size() < 2;
  });
  janitor.Abandon("a");
  first_try.get_future().wait();
  janitor.Abandon("b");
  EXPECT_THAT(done.get_future().get(), testing::ElementsAre("a", "b"));
}

TEST(Janitor, TriesBeforeItGoesButDoesNotInsist) {
  std::vector<std::string> tried;
  Janitor([&](const std::vector<std::string>& tags) {
    tried = tags;
    return true;
  }).Abandon("a");
  EXPECT_THAT(tried, testing::ElementsAre("a"));
}

}  // namespace
}  // namespace mxq::test
