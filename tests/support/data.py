"""Small datasets and packages that tests make up."""

import struct
import zipfile
import zlib
from datetime import date, timedelta

import numpy as np
import pandas
from PIL import Image

COLOURS = {"blue": (30, 40, 200), "green": (30, 190, 50), "red": (210, 40, 30)}


def write_images(folder, count, seed=0, classes=COLOURS, prefix=""):
    random = np.random.default_rng(seed)
    for label in classes:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            noise = random.normal(0, 25, (*random.integers(16, 40, 2), 3))
            pixels = (noise + COLOURS.get(label, 128)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / label / f"{prefix}{number}.png")
    return folder


def deep_png(values):
    """16 bits of grey or of RGB. Pillow writes only the first."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width = values.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 16, 2 if values.ndim == 3 else 0, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


def write_wheel(folder, code):
    with zipfile.ZipFile(folder / "my_nets-1.0-py3-none-any.whl", "w") as wheel:
        about = "my_nets-1.0.dist-info"
        wheel.writestr(zipfile.ZipInfo("my_nets.py"), code)
        wheel.writestr(
            zipfile.ZipInfo(f"{about}/METADATA"),
            "Metadata-Version: 2.1\nName: my_nets\nVersion: 1.0\n",
        )
        wheel.writestr(
            zipfile.ZipInfo(f"{about}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"
        )
        wheel.writestr(zipfile.ZipInfo(f"{about}/RECORD"), "")
    (folder / "requirements.txt").write_text("--no-index\n./my_nets-1.0-py3-none-any.whl\n")
    return folder / "requirements.txt"


VERSE = "the quick brown fox jumps over the lazy dog.\n"
OTHER_VERSE = "the quick brown dog jumps over the lazy fox.\n"


def orders(count=200, seed=0):
    """`late` follows from the region and the note."""
    random = np.random.default_rng(seed)
    words = ["alpha", "beta", "gamma", "delta", "omega", "sigma"]
    regions, notes = (
        random.choice(["Nörth", "South", ""], count),
        random.choice(["storm", "calm"], count),
    )
    return pandas.DataFrame(
        {
            "id": range(count),
            "price": np.where(
                random.random(count) < 0.1, np.nan, random.uniform(0, 5000, count).round(2)
            ),
            "region": regions,
            "day": [date(2024, 1, 1) + timedelta(int(n)) for n in random.integers(0, 300, count)],
            "note": [" ".join([note, *random.choice(words, 3)]) for note in notes],
            "late": np.where((regions == "South") | (notes == "storm"), "yes", "no"),
        }
    )


def write_tiny_models(folder, names=("gpt2", "llama", "bert"), width=32):
    """Folders with a configuration and a tokenizer of bytes, and no weights."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import BertConfig, GPT2Config, LlamaConfig, PreTrainedTokenizerFast

    symbols = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: n for n, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.ByteLevel(False),
        decoders.ByteLevel(),
    )
    size = {
        "vocab_size": 257,
        "hidden_size": width,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    size |= {"max_position_embeddings": 64, "bos_token_id": 0, "eos_token_id": 0}
    configs = {
        "gpt2": GPT2Config(**size, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0),
        "llama": LlamaConfig(**size, intermediate_size=64),
        "bert": BertConfig(**size, intermediate_size=64),
    }
    for name in names:
        configs[name].save_pretrained(folder / name)
        PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(
            folder / name
        )
    return folder
