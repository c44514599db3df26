"""The model has 3 heads for its keys, so this runs on 3 ranks."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, tp_plan="auto", dtype=torch.float32)
prompt = tokenizer("A collective operation is", return_tensors="pt")
tokens = model.generate(**prompt, max_new_tokens=12, do_sample=False)
if torch.distributed.get_rank() == 0:
    print("result:", tokenizer.batch_decode(tokens))
