#include "engine/reply.h"

namespace yoke {

Reply generate_reply(Engine& engine, const Request& request, Detokenizer detokenizer,
                     const std::function<bool(std::string_view)>& on_text) {
  Reply reply;
  const auto add = [&](const std::string& piece) {
    reply.text += piece;
    return piece.empty() || !on_text || on_text(piece);
  };
  reply.completion =
      engine.generate({&request, 1}, [&](size_t, TokenId token) { return add(detokenizer.push(token)); })[0];
  const Completion& completion = reply.completion;
  if (completion.finish_reason != FinishReason::cancelled) add(detokenizer.finish());

  if (completion.samples > 0) {
    reply.prompt_tps =
        static_cast<double>(request.prompt.size() - completion.cached_tokens) / completion.first_sample_s;
  }
  if (completion.samples > 1) {
    reply.generation_tps =
        static_cast<double>(completion.samples - 1) / (completion.last_sample_s - completion.first_sample_s);
  }
  return reply;
}

}  // namespace yoke
