"""stories260K with a chat template, and what transformers makes of it."""

import functools

import transformers
from test_cli import copy_model, edit_json

# Every role and every earlier turn changes the prompt.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}Mom said, {% endif %}{{ m.content }}{% if m.role == 'assistant' %}. {% endif %}"
    "{% endfor %}"
)
LONG_CONTEXT = 65536


def write_chat_model(data, folder):
    copy_model(data / "stories260K", folder)
    edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)
    edit_json(folder / "config.json", max_position_embeddings=LONG_CONTEXT)
    return folder


def said(*texts, system=None):
    """A conversation in which the user speaks first."""
    turns = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


class Reference:
    def __init__(self, folder):
        # tokenizer.json as it is. LlamaTokenizer would drop the space that it puts after the start token.
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")

    def _after(self, inputs, count):
        ids = self.model.generate(inputs["input_ids"], do_sample=False, max_new_tokens=count)[0]
        return ids, ids[inputs["input_ids"].shape[1] :]

    def reply(self, messages, count):
        inputs = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        return self.tokenizer.decode(self._after(inputs, count)[1], skip_special_tokens=True)

    def continuation(self, prompt, count):
        whole = self._after(self.tokenizer(prompt, return_tensors="pt"), count)[0]
        return self.tokenizer.decode(whole, skip_special_tokens=True).removeprefix(prompt)


reference = functools.cache(Reference)
