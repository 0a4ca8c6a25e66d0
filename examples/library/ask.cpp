// Asks a model one question, and prints the reply as it comes. Usage: ask MODEL QUESTION [NODES]
#include <yoke/yoke.h>

#include <exception>
#include <iostream>
#include <string>

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4) {
    std::cerr << "usage: ask MODEL QUESTION [NODES]\n";
    return 2;
  }
  yoke::LoadOptions loading;
  loading.model = argv[1];
  loading.nodes = argc == 4 ? std::stoul(argv[3]) : 1;
  if (loading.nodes > 1) loading.program = YOKE_PROGRAM;  // One node runs on threads of this process.
  yoke::LanguageModel model(loading);

  yoke::GenerateOptions options;
  options.max_tokens = 100;
  const yoke::Generation reply = model.chat({{"user", argv[2]}}, options, [](std::string_view text) {
    std::cout << text << std::flush;
    return true;  // False would stop the reply.
  });
  std::cout << '\n';
  std::cerr << reply.prompt_tokens << " tokens read, " << reply.tokens.size() << " generated\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
