#include <gtest/gtest.h>

#include "base/json.h"
#include "server/call_memory.h"
#include "server/dialects/custom_input.h"
#include "server/dialects/wording.h"

namespace yoke::server {
namespace {

TEST(CustomInput, GivesTheSameTextHoweverTheArgumentsAreCut) {
  const std::string text = "*** Begin\n\t\"quoted\" \\ \x01 caf\u00e9 \U0001F600 }";
  const std::string arguments = Json{{"input", text}}.dump(1, ' ', true);  // With surrogate pairs.
  for (size_t step = 1; step <= arguments.size(); ++step) {
    CustomInput input;
    std::string streamed;
    for (size_t at = 0; at < arguments.size(); at += step) streamed += input.push(arguments.substr(at, step));
    EXPECT_EQ(streamed, text);
    EXPECT_EQ(input.finish(), "");
  }
}

TEST(CustomInput, MakesTheBestOfOtherShapes) {
  const auto read = [](std::string_view arguments) {
    CustomInput input;
    const std::string streamed = input.push(arguments);
    return streamed + input.finish();
  };
  EXPECT_EQ(read(R"({"patch": "a\nb"})"), "a\nb");
  EXPECT_EQ(read(R"({"why": "because", "input": "text"})"), "text");
  EXPECT_EQ(read(R"({"input": "a\qb"})"), R"(a\qb)");
  EXPECT_EQ(read(R"({"input": 5})"), R"({"input": 5})");
  EXPECT_EQ(read("not JSON"), "not JSON");
}

TEST(PackedReasoning, ComesBackAndNobodyElsesDoes) {
  for (const char* text : {"", "a", "ab", "abc", "caf\u00e9\n\n"})
    EXPECT_EQ(unpack_reasoning(pack_reasoning(text)), text);
  EXPECT_EQ(pack_reasoning("hello"), "yoke.v1.aGVsbG8=");
  for (const char* foreign : {"", "gAAAAABo", "yoke.v1.!!!!", "yoke.v1.=", "yoke.v1./w==", "yoke.v2.aGVsbG8="}) {
    EXPECT_EQ(unpack_reasoning(foreign), std::nullopt) << foreign;
  }
}

Json restored(const CallMemory& memory, const std::string& id, const Json& arguments) {
  Json messages = Json::parse(R"([{"role": "user"}, {"role": "assistant", "tool_calls": [{}]}])");
  Json& call = messages[1]["tool_calls"][0] = {{"id", id}, {"function", {{"arguments", arguments}}}};
  memory.restore(messages);
  return call["function"]["arguments"];
}

TEST(CallMemory, RestoresOnlyArgumentsOfTheSameValue) {
  const std::string original = R"({"z": 1.0, "a": {"y": [], "b": "x"}})";
  CallMemory memory;
  memory.remember("one", original);
  const std::string sorted = R"({"a":{"b":"x","y":[]},"z":1})";
  EXPECT_EQ(restored(memory, "one", sorted), original);
  EXPECT_EQ(restored(memory, "one", Json::parse(sorted)), original);
  EXPECT_EQ(restored(memory, "other", sorted), sorted);
  for (const char* edited : {R"({"a":{"b":"X","y":[]},"z":1})", "{"})
    EXPECT_EQ(restored(memory, "one", edited), edited);
}

TEST(CallMemory, RestoresAnIdOnce) {
  CallMemory memory;
  memory.remember("one", "{ }");
  const Json call = {{"id", "one"}, {"function", {{"arguments", "{}"}}}};
  Json messages = Json::array({{{"tool_calls", Json::array({call, call})}}});
  memory.restore(messages);
  EXPECT_NE(messages[0]["tool_calls"][0], call);
  EXPECT_EQ(messages[0]["tool_calls"][1], call);
}

TEST(CallMemory, ForgetsTheOldestCalls) {
  CallMemory memory(10'000);
  for (int call = 0; call < 1000; ++call) memory.remember(std::to_string(call), "{ }");
  EXPECT_EQ(restored(memory, "0", "{}"), "{}");
  EXPECT_EQ(restored(memory, "999", "{}"), "{ }");
  memory.remember("huge", std::string(20'000, ' ') + "{}");
  EXPECT_EQ(restored(memory, "huge", "{}"), "{}");
}

}  // namespace
}  // namespace yoke::server
