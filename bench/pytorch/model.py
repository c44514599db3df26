"""The public model whose steps are timed, and its input."""

from typing import Any

import torch
from torch import Tensor
from transformers import GPT2LMHeadModel

VOCABULARY = 50257


def load_model() -> Any:
    """DistilGPT-2 from Hugging Face. Dropout is off, so that its results can be checked."""
    model: Any = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    return model.eval()


def random_tokens(*shape: int) -> Tensor:
    """The same tokens on every rank."""
    return torch.randint(VOCABULARY, shape, generator=torch.Generator().manual_seed(0))
