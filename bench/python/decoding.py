"""The peer of training/decoding.lua: GPT-2 in transformers. It takes and prints JSON."""

import json
import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

# cuDNN's attention makes a plan for every new length, which would take longer than the token.
torch.backends.cuda.enable_cudnn_sdp(False)

job = json.loads(sys.argv[1])
config = GPT2Config(**job["config"], bos_token_id=None, eos_token_id=None)
with torch.device(job["device"]):
    model = GPT2LMHeadModel(config).to(torch.bfloat16).eval()
    prompt = torch.tensor([job["prompt"]]) - 1


def seconds_for(tokens):
    start = time.perf_counter()
    model.generate(prompt, max_new_tokens=tokens, do_sample=False, pad_token_id=0).tolist()
    return time.perf_counter() - start


seconds_for(job["warm_up"])
difference = seconds_for(job["warm_up"] + job["tokens"]) - seconds_for(job["warm_up"])
print(json.dumps({"seconds": difference / job["tokens"]}))
