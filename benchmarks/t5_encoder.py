"""Exports flan-t5-small's encoder, with batches of sentences. It needs torch and transformers.

python benchmarks/t5_encoder.py FOLDER
"""

import random
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoTokenizer, T5EncoderModel

REPOSITORY = "google/flan-t5-small"
BATCHES, SENTENCES, TOKENS = 14, 2, 24


class Encoder(torch.nn.Module):
    """It is fed embeddings, as the table would be half of the file."""

    def __init__(self) -> None:
        super().__init__()
        self.t5 = T5EncoderModel.from_pretrained(REPOSITORY, attn_implementation="eager").eval()

    def forward(self, embeddings: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.t5(inputs_embeds=embeddings, attention_mask=attention_mask).last_hidden_state


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    encoder, tokenizer = Encoder().eval(), AutoTokenizer.from_pretrained(REPOSITORY)
    manual = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{30,120}\.", manual)))
    random.Random(0).shuffle(sentences)
    for number in range(BATCHES):
        texts = sentences[number * SENTENCES :][:SENTENCES]
        batch = tokenizer(
            texts, padding=True, truncation=True, max_length=TOKENS, return_tensors="pt"
        )
        embeddings = encoder.t5.shared(batch.input_ids).detach()
        feeds = {"embeddings": embeddings, "attention_mask": batch.attention_mask}
        np.savez(folder / f"batch-{number}.npz", **{k: v.numpy() for k, v in feeds.items()})
    torch.onnx.export(
        encoder,
        tuple(feeds.values()),
        folder / "model.onnx",
        input_names=list(feeds),
        output_names=["hidden"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in (*feeds, "hidden")},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
