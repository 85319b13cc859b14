"""The peer of training.lua: the same GPT in eager PyTorch. It takes and prints JSON."""

import json
import sys
import time

import numpy
import torch
import torch.nn.functional as F

job = json.loads(sys.argv[1])
config, device, autocast = job["config"], job["device"], job.get("autocast")
on_gpu = device == "cuda"
weights = {
    name: torch.from_numpy(numpy.load(path)).to(device) for name, path in job["paths"].items()
}
batches = weights.pop("batches") - 1
for weight in weights.values():
    weight.requires_grad_()


def linear(name, x):
    return F.linear(x, weights[name + ".weight"], weights[name + ".bias"])


def norm(name, x):
    return F.layer_norm(x, x.shape[-1:], weights[name + ".weight"], weights[name + ".bias"])


def loss_of(tokens):
    x = F.embedding(tokens[:, :-1], weights["wte.weight"]) + weights["wpe.weight"]
    for i in range(config["n_layer"]):
        qkv = linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x))
        heads = (part.unflatten(2, (config["n_head"], -1)) for part in qkv.chunk(3, 2))
        y = F.scaled_dot_product_attention(*(h.transpose(1, 2) for h in heads), is_causal=True)
        x = x + linear(f"h.{i}.attn.c_proj", y.transpose(1, 2).flatten(2))
        y = F.gelu(linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x)), approximate="tanh")
        x = x + linear(f"h.{i}.mlp.c_proj", y)
    logits = F.linear(norm("ln_f", x), weights["wte.weight"])
    return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def clock():
    if on_gpu:
        torch.cuda.synchronize()
    return time.perf_counter()


optimizer = torch.optim.AdamW(weights.values(), lr=job["rate"], fused=True)
losses = []
for step, tokens in enumerate(batches):
    if step == job["warm_up"]:
        start = clock()
    with torch.autocast(device, getattr(torch, autocast or "bfloat16"), enabled=bool(autocast)):
        loss = loss_of(tokens)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.detach())
seconds = (clock() - start) / (len(batches) - job["warm_up"])
peak = torch.cuda.max_memory_allocated() if on_gpu else 0
print(json.dumps({"seconds": seconds, "peak": peak, "losses": torch.stack(losses).tolist()}))
