"""The oracle: a checkpoint folder as transformers runs it, in FP32."""

import functools

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer


class Reference:
    def __init__(self, folder):
        self.folder = folder

    @functools.cached_property
    def model(self):
        is_multimodal = hasattr(AutoConfig.from_pretrained(self.folder), "vision_config")
        model, report = (AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM).from_pretrained(
            self.folder,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
        assert not any(report.values()), report
        return model.eval()

    @functools.cached_property
    def tokenizer(self):
        return AutoTokenizer.from_pretrained(self.folder)

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def encode_chat(self, messages, **options):
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False, **options)

    def decode(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    @torch.no_grad()
    def logits(self, tokens, layers=None):
        """[tokens, vocabulary]. Layers outside the range `layers` pass their input on."""
        hooks = [
            layer.register_forward_hook(lambda _layer, inputs, _output: inputs[0])
            for index, layer in enumerate(self.model.get_decoder().layers)
            if layers is not None and index not in layers
        ]
        logits = self.model(torch.tensor([tokens]), use_cache=False).logits[0].numpy()
        for hook in hooks:
            hook.remove()
        return logits

    def greedy(self, prompt, count, **options):
        """Up to `count` tokens, without the stop token."""
        ids = torch.tensor([prompt])
        output = self.model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, **options
        )
        tokens = output[0, len(prompt) :].tolist()
        return tokens[:-1] if tokens[-1] == self.model.generation_config.eos_token_id else tokens

    def conversation(self, lines, count, start=(), chat_template=None, **options):
        """What `yoke chat` should print when it is given `lines`."""
        messages, printed = list(start), ""
        for line in lines:
            if line == "/reset":
                messages = list(start)
                continue
            messages.append({"role": "user", "content": line})
            reply = self.decode(self.greedy(self.encode_chat(messages, chat_template=chat_template), count, **options))
            messages.append({"role": "assistant", "content": reply})
            printed += reply + "\n"
        return printed
