"""ChatModule's settings, under mlc_chat's names. None leaves a setting as it is."""

import warnings
from dataclasses import dataclass, fields


@dataclass(kw_only=True)
class ConvConfig:
    """What each conversation starts with."""

    system: str | None = None
    messages: list[list[str]] | None = None  # [role, text] pairs, the user's and the model's in turn
    stop_str: str | None = None

    # The model's own chat template decides these.
    name: str | None = None
    roles: list[str] | None = None
    offset: int | None = None
    separator_style: int | None = None
    seps: list[str] | None = None
    role_msg_sep: str | None = None
    role_empty_sep: str | None = None
    stop_tokens: list[int] | None = None
    prefix_tokens: list[int] | None = None
    add_bos: bool | None = None

    def __post_init__(self) -> None:
        given = {field.name for field in fields(self) if getattr(self, field.name) is not None}
        if ignored := ", ".join(sorted(given - {"system", "messages", "stop_str", "name"})):
            warnings.warn(f"the model's own chat template is used, so these have no effect: {ignored}", stacklevel=3)


@dataclass(kw_only=True)
class _Sampling:
    temperature: float | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    max_gen_len: int | None = None
    seed: int | None = None
    mean_gen_len: int | None = None  # has no effect


@dataclass(kw_only=True)
class GenerationConfig(_Sampling):
    """Settings for one call of `generate`."""

    stop: str | list[str] | None = None
    n: int | None = None  # with it, `generate` returns a list of that many replies


@dataclass(kw_only=True)
class ChatConfig(_Sampling):
    """Settings for every call. The context is fixed when the model is loaded."""

    conv_config: ConvConfig | None = None
    conv_template: str | None = None  # "LM" continues the prompt as plain text; any other means the model's own
    context_window_size: int | None = None
    max_window_size: int | None = None  # its older name

    # These steer MLC's own compiler and runtime, and have no effect.
    model_lib: str | None = None
    local_id: str | None = None
    model_name: str | None = None
    model_category: str | None = None
    tokenizer_files: list[str] | None = None
    shift_fill_factor: float | None = None
    num_shards: int | None = None
    tensor_parallel_shards: int | None = None
    use_presharded_weights: bool | None = None
    sliding_window_size: int | None = None
    attention_sink_size: int | None = None
    prefill_chunk_size: int | None = None
    max_batch_size: int | None = None
    opt: str | None = None


def sampling_settings(chat: ChatConfig, call: GenerationConfig) -> dict[str, object]:
    """What either sets, with `call` winning. The stop strings of both count."""
    names = [field.name for field in fields(_Sampling)]
    settings = {
        name: value for config in (chat, call) for name in names if (value := getattr(config, name)) is not None
    }
    stops = [call.stop] if isinstance(call.stop, str) else list(call.stop or [])
    stops.append(chat.conv_config.stop_str or "" if chat.conv_config else "")
    return settings | {"stop": [stop for stop in stops if stop]}
