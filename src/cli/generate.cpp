#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/generation_flags.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "engine/reply.h"

namespace yoke::cli {
namespace {

struct PromptFlags {
  std::optional<std::string> prompt, file;
  std::string prefill;
  bool ignore_template = false;

  explicit PromptFlags(Flags& flags) {
    flags.add("-p,--prompt", "TEXT", "The prompt; - reads standard input",
              [this](const std::string& v) { prompt = v; });
    flags.add("--prompt-file", "FILE", "Read the prompt from a file", [this](const std::string& v) { file = v; });
    flags.add_text("--prefill-response", "TEXT", prefill, "The beginning of the reply, for the model to continue");
    flags.add_switch("--ignore-chat-template", ignore_template, "Continue the prompt as it is");
  }

  std::string read() const {
    if (prompt.has_value() == file.has_value()) fail<UsageError>("give either --prompt TEXT or --prompt-file FILE");
    if (file || prompt == "-") return read_text_input(file.value_or("-"));
    require_utf8(*prompt, "the prompt");
    return *prompt;
  }
};

bool parse_truth(const std::string& value) {
  for (const char* word : {"True", "true", "T", "t"}) {
    if (value == word) return true;
  }
  for (const char* word : {"False", "false", "F", "f"}) {
    if (value == word) return false;
  }
  fail<UsageError>("found '{}'; expected True or False", value);
}

}  // namespace

void run_generate(const Arguments& arguments) {
  Flags flags("generate", "Generates a reply to one prompt.");
  PromptFlags prompt_flags(flags);
  bool json = false;
  flags.add_switch("--json", json, "Print one JSON object instead of streaming the text");
  flags.add("--verbose", "BOOL", "False prints only the text",
            [](const std::string& v) { set_quiet(!parse_truth(v)); });
  ModelFlags model(flags);
  ClusterFlags cluster(flags);
  GenerationFlags generation(flags);
  flags.examples(
      "  yoke generate --nodes 2 --prompt 'Why is the sky blue?'\n"
      "  yoke generate --model ./my-model --quantize nvfp4 --temp 0.7 --prompt-file question.txt");
  if (!flags.parse(arguments)) return;

  const std::string prompt = prompt_flags.read();
  const ModelSource source = model.locate();
  const ModelText text = generation.load_text(source);
  const bool is_chat = text.has_chat_template() && !prompt_flags.ignore_template;
  Json conversation = generation.new_conversation();
  std::vector<TokenId> tokens;
  if (is_chat) {
    conversation["messages"].push_back({{"role", "user"}, {"content", prompt}});
    MarkedText rendered = text.render_chat(conversation);
    rendered.text += prompt_flags.prefill;
    tokens = text.tokenizer().encode(rendered);
  } else {
    if (!conversation["messages"].empty())
      fail<UsageError>("--system-prompt needs a chat template, and none is in use");
    tokens = text.encode_raw_prompt(prompt + prompt_flags.prefill);
  }
  Request request = generation.make_request(std::move(tokens), text);
  request.reuse_cache = false;
  Deployment deployment = cluster.plan(source, {}, {}, {request.prompt.size(), request.max_tokens});
  request.check(deployment.shape.vocabulary);
  deployment.require_context(request.prompt.size(), "the prompt");

  const auto engine = start_engine(std::move(deployment));
  engine->show_progress();
  const auto start =
      is_chat && prompt_flags.prefill.empty() ? Detokenizer::Start::new_text : Detokenizer::Start::continuation;
  const Reply reply =
      generate_reply(*engine, request, Detokenizer(text.tokenizer(), start), [&](std::string_view piece) {
        if (!json) print(piece);
        return true;
      });
  if (json) {
    return print_json({{"text", reply.text},
                       {"tokens", reply.completion.tokens},
                       {"prompt_tokens", request.prompt.size()},
                       {"finish_reason", reply.completion.finish_reason == FinishReason::stop ? "stop" : "length"},
                       {"prompt_tps", reply.prompt_tps},
                       {"generation_tps", reply.generation_tps},
                       {"guessed_tokens", reply.completion.guesses.checked},
                       {"accepted_tokens", reply.completion.guesses.right},
                       {"seed", request.sampling.seed}});
  }
  print("\n");
  log("Prompt: {} tokens, {:.3f} tokens-per-sec", request.prompt.size(), reply.prompt_tps);
  log("Generation: {} tokens, {:.3f} tokens-per-sec", reply.completion.tokens.size(), reply.generation_tps);
}

}  // namespace yoke::cli
