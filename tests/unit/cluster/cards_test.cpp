// Plans for machines with GPUs, from their descriptions alone.
#include <gmock/gmock.h>

#include "cluster/deployment.h"

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::Field;

Node gpu_node(const std::string& machine, std::vector<Card> cards) {
  Node node;
  node.description = {.machine = machine,
                      .resources = {"cuda"},
                      .host_memory = 512'000'000'000,
                      .device_memory = 78'000'000'000,
                      .preferred_step_tokens = 8192,
                      .cards = std::move(cards)};
  return node;
}

// It has 128 GB of weights.
Deployment plan_mistral(std::vector<Node> nodes) {
  return plan_deployment(locate_model("mistral-medium-3.5", true), {.rank_program = "yoke", .nodes = std::move(nodes)},
                         {});
}

TEST(Cards, EachMachinesRanksTakeItsCardsInTurn) {
  const Node a = gpu_node("a", {{"H100", "a0"}, {"H100", "a1"}}), b = gpu_node("b", {{"H100", "b0"}, {"H100", "b1"}});
  const Deployment deployment = plan_mistral({a, b, a, b});
  const auto on = [](const char* device) { return Field(&Load::device, device); };
  EXPECT_THAT(deployment.loads, ElementsAre(on("cuda"), on("cuda"), on("cuda:1"), on("cuda:1")));
  EXPECT_TRUE(deployment.loads[0].share.team_rounds_alike);
}

TEST(Cards, TwoHoldWhatOneCannot) {
  const Node two = gpu_node("a", {{"H100", "a0"}, {"H100", "a1"}}), one = gpu_node("a", {{"H100", "a0"}});
  EXPECT_GE(plan_mistral({two, two}).limits.context, 8192);
  EXPECT_THAT([&] { plan_mistral({one, one}); }, testing::ThrowsMessage<Error>(testing::HasSubstr("--device cpu")));
}

TEST(Cards, UnlikeOnesShareTheirChoices) {
  const Node mixed = gpu_node("a", {{"H100", "a0"}, {"A100", "a1"}});
  EXPECT_FALSE(plan_mistral({mixed, mixed}).loads[0].share.team_rounds_alike);
}

}  // namespace
}  // namespace yoke
