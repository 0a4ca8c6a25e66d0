#include <fmt/ranges.h>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "engine/model_text.h"

namespace yoke::cli {

void run_tokenize(const Arguments& arguments) {
  Flags flags("tokenize", "Prints the token ids of a text or of a chat request. Needs no weights.");
  std::string file, chat, template_file;
  bool json = false;
  flags.add_text("--file", "FILE", file, "A text file, which gets no added special tokens; - reads standard input");
  flags.add_text("--chat", "REQUEST.json", chat, "A chat-completions body, rendered with the chat template");
  flags.add_text("--chat-template", "FILE", template_file, "A Jinja template to use instead of the model's");
  flags.add_switch("--json", json, "Print one JSON object, with the rendered text too");
  ModelFlags model(flags);
  flags.examples("  yoke tokenize --file README.md\n  yoke tokenize --chat request.json --json");
  if (!flags.parse(arguments)) return;
  if (file.empty() == chat.empty()) fail<UsageError>("give either --file FILE or --chat REQUEST.json");

  const std::string input = read_text_input(file.empty() ? chat : file);
  const ModelText text(model.locate(ModelFiles::description), read_template_file(template_file));
  const MarkedText prompt = file.empty() ? text.render_chat(parse_json(input, chat)) : MarkedText{input};
  const std::vector<TokenId> tokens = text.tokenizer().encode(prompt);
  if (json) return print_json({{"tokens", tokens}, {"text", prompt.text}});
  print(fmt::format("{}\n", fmt::join(tokens, ",")));
}

}  // namespace yoke::cli
