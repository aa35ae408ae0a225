"""Turns a small chat model into the GGUF file that llama-server loads. `.ci/install-llama` runs it."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def tensors_in(path):
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16"
            first, last = entry["data_offsets"]
            upper_halves = data[start + first : start + last].view("<u2")
            yield name, (upper_halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def interleaved(weights, heads):
    """llama.cpp rotates neighbouring rows of a head, where the checkpoint pairs its two halves."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weights.shape)


def describe_network(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokenizer(writer, config, tokenizer, chat_template):
    numbers = tokenizer["model"]["vocab"]
    special = {added["content"] for added in tokenizer["added_tokens"]}
    tokens = sorted(numbers, key=numbers.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat_template)


def convert(source, path):
    config, tokenizer, chat = (json.loads((source / name).read_text()) for name in FILES[:3])
    writer = gguf.GGUFWriter(path, "llama")
    describe_network(writer, config)
    describe_tokenizer(writer, config, tokenizer, chat["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in tensors_in(source / "model.safetensors"):
        if heads := rotated.get(name.split(".")[-2]):
            weights = interleaved(weights, heads)
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        renamed = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(renamed, gguf.quants.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(home):
    with tempfile.TemporaryDirectory(dir=home) as folder:
        source = Path(folder)
        for name in FILES:
            hf_hub_download(MODEL, name, local_dir=source)
        convert(source, source / "model.gguf")
        shutil.copy(source / "tokenizer.json", home)
        (source / "model.gguf").rename(home / "model.gguf")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
