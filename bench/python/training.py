"""The peer of training/gpt.lua: the same GPT in PyTorch. It takes and prints JSON."""

import json
import os
import sys
import tempfile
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


def step(tokens):
    with torch.autocast(device, getattr(torch, autocast or "bfloat16"), enabled=bool(autocast)):
        loss = loss_of(tokens)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def graphed():
    """The step as a CUDA graph, which needs steps before it to make the optimizer's state."""
    graph, recorded = torch.cuda.CUDAGraph(), batches[0].clone()
    with torch.cuda.graph(graph):
        loss = step(recorded)

    def replay(tokens):
        recorded.copy_(tokens)
        graph.replay()
        return loss.clone()

    return replay


def train():
    losses, call, start = [], step, clock()
    for number, tokens in enumerate(batches):
        if number == 1:
            first = clock() - start
        if number == job["warm_up"]:
            call = graphed() if is_graphed else step
            start = clock()
        losses.append(call(tokens))
    return {
        "seconds": (clock() - start) / (len(batches) - job["warm_up"]),
        "first": first,
        "peak": torch.cuda.max_memory_allocated() if on_gpu else 0,
        "losses": torch.stack(losses).tolist(),
    }


is_graphed = job["mode"] == "graph" and on_gpu
optimizer = torch.optim.AdamW(weights.values(), lr=job["rate"], fused=True, capturable=is_graphed)
if is_graphed:
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.Stream())
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
    if job["mode"] == "compile":
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache
        loss_of = torch.compile(loss_of)
    print(json.dumps(train()))
