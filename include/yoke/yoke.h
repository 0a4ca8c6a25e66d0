// yoke as a library: load a model, generate with a callback, cancel. Failures are std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace yoke {

// The fields mean what the flags of the same names do. Later releases may add fields at the end.
struct LoadOptions {
  std::string model;  // A checkpoint folder or a Hugging Face id.
  bool random_weights = false;
  std::string quantize;
  std::string device = "auto";
  bool precise = false;
  size_t nodes = 1;
  size_t stages = 0;   // 0 lets the planner choose.
  size_t threads = 0;  // For each node; 0 shares out the cores.
  // The path of the yoke program, which runs the ranks. Without it, one node runs on threads of this process.
  std::string program;
  std::string speculate = "auto";
  std::string draft_model;
};

struct GenerateOptions {
  size_t max_tokens = 512;
  float temperature = 0;
  uint32_t top_k = 0;
  float top_p = 1, min_p = 0;
  uint64_t seed = 0;
};

struct ChatMessage {
  std::string role, content;
};

struct Generation {
  enum class End : uint8_t { stop, length, cancelled };

  std::string text;
  std::vector<int32_t> tokens;  // Without the stop token.
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;  // Those of the prompt that earlier calls had already computed.
  End end = End::stop;
};

// One call at a time, except for cancel().
class __attribute__((visibility("default"))) LanguageModel {
 public:
  // Gets the reply in pieces of whole UTF-8 characters, and returns whether to go on.
  using OnText = std::function<bool(std::string_view)>;

  explicit LanguageModel(const LoadOptions& options);
  LanguageModel(LanguageModel&&) noexcept;
  LanguageModel& operator=(LanguageModel&&) noexcept;
  ~LanguageModel();

  // Continues `prompt`, in which special-token spellings are parsed.
  Generation complete(std::string_view prompt, const GenerateOptions& options = {}, const OnText& on_text = {});
  // Replies through the model's chat template. Special-token spellings in the messages stay text.
  Generation chat(const std::vector<ChatMessage>& messages, const GenerateOptions& options = {},
                  const OnText& on_text = {});
  // Ends the generation in progress. Safe from any thread.
  void cancel();

 private:
  struct __attribute__((visibility("hidden"))) State;
  std::unique_ptr<State> state_;
};

}  // namespace yoke
