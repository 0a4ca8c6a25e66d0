#pragma once

#include <string>
#include <vector>

namespace yoke::fuzz {

// Short templates: one that knows no tools, and one for each way of writing calls.
inline std::vector<std::string> chat_templates() {
  const auto tagged = [](const std::string& call, const std::string& opening) {
    return "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
           "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}"
           "{% for c in m.tool_calls %}<tool_call>\n" +
           call +
           "\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
           "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% else %}" +
           opening + "{% endif %}{% endif %}";
  };
  const auto bracketed = [](const std::string& call) {
    return "{{ tools | tojson if tools }}{% for m in messages %}"
           "{% if m.role == 'tool' and m.tool_call_id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}"
           "{% if m.role != 'assistant' %}[INST]{{ m.content }}[/INST]{% else %}{{ m.content }}"
           "{% for c in m.tool_calls %}" +
           call + "{% endfor %}</s>{% endif %}{% endfor %}";
  };
  const std::string value = "{{ v if v is string else v | tojson }}";
  const std::string each_argument = "{% for k, v in c.function.arguments | items %}";
  return {
      "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}{{ '<assistant>' if add_generation_prompt }}",
      tagged(R"({"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}})", ""),
      tagged("<function={{ c.function.name }}>\n" + each_argument + "<parameter={{ k }}>\n" + value +
                 "\n</parameter>\n{% endfor %}</function>",
             "<think>\n"),
      bracketed("[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"),
      bracketed("{{ '[TOOL_CALLS] [' if loop.first else ', ' }}{{ c.function | tojson }}{{ ']' if loop.last }}"),
      "{{ tools | tojson if tools }}{% for m in messages %}{% if m.reasoning_content %}<|start|>assistant to=self"
      "<|message|>{{ m.reasoning_content }}<|eom|>{% endif %}{% for c in m.tool_calls %}<|start|>assistant "
      "to={{ c.function.name }}<|message|><atem:function_calls>\n<atem:invoke name=\"{{ c.function.name }}\">\n" +
          each_argument + "<atem:parameter name=\"{{ k }}\">" + value +
          "</atem:parameter>\n{% endfor %}</atem:invoke>\n</atem:function_calls><|eot|>{% else %}<|start|>{{ m.role }}"
          "<|message|>{{ m.content }}<|eot|>{% endfor %}{% endfor %}{{ '<|start|>assistant' if add_generation_prompt "
          "}}",
  };
}

}  // namespace yoke::fuzz
