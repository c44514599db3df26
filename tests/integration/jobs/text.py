"""A small model and a little text for it to learn, which the jobs of Hugging Face share."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"


def model_and_samples():
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    lines = [f"Rank {i} waits for rank {i + 1}, and then they add up." for i in range(16)]
    tokens = [torch.tensor(tokenizer(line)["input_ids"][:12]) for line in lines]
    samples = [{"input_ids": it, "labels": it} for it in tokens]
    return AutoModelForCausalLM.from_pretrained(MODEL), samples
