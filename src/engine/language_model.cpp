// The public API, over the engine.
#include "base/json.h"
#include "engine/model_text.h"
#include "engine/reply.h"
#include "engine/speculation/draft_model.h"
#include "yoke/yoke.h"

namespace yoke {
namespace {

Deployment plan(ModelSource source, const LoadOptions& options) {
  source.quantization = options.quantize;
  const Speculation speculation{Speculation::parse_mode(options.speculate)};
  if (!options.draft_model.empty()) attach_draft_model(source, options.draft_model, speculation);
  const ClusterOptions cluster{.layout = {options.nodes, options.stages},
                               .devices = {options.device},
                               .threads = options.threads,
                               .precise = options.precise,
                               .rank_program = options.program,
                               .may_measure = true,
                               .speculation = speculation};
  return plan_deployment(std::move(source), cluster, kConversationWorkload);
}

}  // namespace

struct LanguageModel::State {
  ModelText text;
  Engine engine;

  State(const ModelSource& source, const LoadOptions& options) : text(source), engine(plan(source, options)) {}

  Generation generate(std::vector<TokenId> prompt, Detokenizer::Start start, const GenerateOptions& options,
                      const OnText& on_text) {
    const Request request{.prompt = std::move(prompt),
                          .max_tokens = options.max_tokens,
                          .sampling = {.temperature = options.temperature,
                                       .top_k = options.top_k,
                                       .top_p = options.top_p,
                                       .min_p = options.min_p,
                                       .seed = options.seed},
                          .stop_tokens = text.stop_tokens()};
    Reply reply = generate_reply(engine, request, Detokenizer(text.tokenizer(), start), on_text);
    const FinishReason reason = reply.completion.finish_reason;
    return {std::move(reply.text), std::move(reply.completion.tokens), request.prompt.size(),
            reply.completion.cached_tokens,
            reason == FinishReason::stop     ? Generation::End::stop
            : reason == FinishReason::length ? Generation::End::length
                                             : Generation::End::cancelled};
  }
};

LanguageModel::LanguageModel(const LoadOptions& options)
    : state_(std::make_unique<State>(locate_model(options.model, options.random_weights), options)) {}

LanguageModel::LanguageModel(LanguageModel&&) noexcept = default;
LanguageModel& LanguageModel::operator=(LanguageModel&&) noexcept = default;
LanguageModel::~LanguageModel() = default;

Generation LanguageModel::complete(std::string_view prompt, const GenerateOptions& options, const OnText& on_text) {
  state_->engine.resume();
  return state_->generate(state_->text.encode_raw_prompt(prompt), Detokenizer::Start::continuation, options, on_text);
}

Generation LanguageModel::chat(const std::vector<ChatMessage>& messages, const GenerateOptions& options,
                               const OnText& on_text) {
  state_->engine.resume();
  Json body = {{"messages", Json::array()}};
  for (const ChatMessage& message : messages)
    body["messages"].push_back({{"role", message.role}, {"content", message.content}});
  std::vector<TokenId> prompt = state_->text.tokenizer().encode(state_->text.render_chat(body));
  return state_->generate(std::move(prompt), Detokenizer::Start::new_text, options, on_text);
}

void LanguageModel::cancel() { state_->engine.cancel(); }

}  // namespace yoke
