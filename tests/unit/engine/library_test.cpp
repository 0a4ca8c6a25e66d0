// The public API, with its lone rank on a thread of this process.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "oracle/failure.h"
#include "unit/scratch_folder.h"
#include "yoke/yoke.h"

namespace yoke {
namespace {

// Random weights and no tokenizer, so text is bytes.
class Library : public testing::Test {
 public:
  void SetUp() override {
    std::filesystem::create_directories(folder);
    std::ofstream(folder / "config.json") << R"({"model_type": "llama", "vocab_size": 128, "num_hidden_layers": 2,
        "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "max_position_embeddings": 100000})";
    std::ofstream(folder / "chat_template.jinja") << "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}";
  }

  LanguageModel load() const { return LanguageModel({.model = folder, .random_weights = true, .precise = true}); }

  const ScratchFolder scratch;
  const std::filesystem::path folder = scratch.path;
};

TEST_F(Library, StreamsTheTextThatItReturns) {
  std::string streamed;
  const Generation reply = load().complete("hello", {.max_tokens = 20}, [&](std::string_view piece) {
    streamed += piece;
    return true;
  });
  EXPECT_EQ(reply.end, Generation::End::length);
  EXPECT_EQ(reply.prompt_tokens, 5);
  ASSERT_EQ(reply.tokens.size(), 20);
  EXPECT_EQ(reply.text, std::string(reply.tokens.begin(), reply.tokens.end()));
  EXPECT_EQ(streamed, reply.text);
}

TEST_F(Library, ChatGoesThroughTheTemplate) {
  EXPECT_EQ(load().chat({{"user", "hi"}}, {.max_tokens = 9}).tokens,
            load().complete("user:hi;", {.max_tokens = 9}).tokens);
}

TEST_F(Library, ReusesAPrefixWithoutChangingTheReply) {
  const std::string prefix(200, 'a');
  LanguageModel model = load();
  model.complete(prefix + "one", {.max_tokens = 5});
  const Generation warm = model.complete(prefix + "two", {.max_tokens = 30});
  EXPECT_EQ(warm.cached_tokens, prefix.size());
  EXPECT_EQ(warm.tokens, load().complete(prefix + "two", {.max_tokens = 30}).tokens);
}

TEST_F(Library, WorksOnAfterAStopACancelAndAThrow) {
  LanguageModel model = load();
  const GenerateOptions endless{.max_tokens = 90000};
  const Generation stopped = model.complete("a", endless, [](std::string_view) { return false; });
  EXPECT_EQ(stopped.end, Generation::End::cancelled);
  EXPECT_EQ(stopped.tokens.size(), 1);

  const Generation cancelled = model.complete("b", endless, [&](std::string_view) {
    std::thread([&] { model.cancel(); }).join();
    return true;
  });
  EXPECT_EQ(cancelled.end, Generation::End::cancelled);

  EXPECT_THROW(model.complete("c", endless, [](std::string_view) -> bool { throw std::domain_error("mine"); }),
               std::domain_error);
  EXPECT_EQ(model.complete("cd", {.max_tokens = 30}).tokens, load().complete("cd", {.max_tokens = 30}).tokens);
}

TEST_F(Library, NamesWhatIsWrong) {
  EXPECT_FAILURE(LanguageModel({.model = folder, .random_weights = true, .nodes = 2}), "the path of the yoke program");
  EXPECT_FAILURE(load().complete("a", {.temperature = -1}), "temperature");
  EXPECT_FAILURE(load().complete(""), "empty");
}

}  // namespace
}  // namespace yoke
