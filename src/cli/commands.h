#pragma once

#include <string>
#include <vector>

namespace yoke::cli {

// What follows the command's name. A command reports failure by throwing.
using Arguments = std::vector<std::string>;

void run_generate(const Arguments& arguments);
void run_chat(const Arguments& arguments);
void run_serve(const Arguments& arguments);
void run_score(const Arguments& arguments);
void run_tokenize(const Arguments& arguments);
void run_convert(const Arguments& arguments);
void run_benchmark(const Arguments& arguments);
void run_plan(const Arguments& arguments);
void run_node(const Arguments& arguments);
void run_launch(const Arguments& arguments);
void run_doctor(const Arguments& arguments);
void run_verify(const Arguments& arguments);

}  // namespace yoke::cli
