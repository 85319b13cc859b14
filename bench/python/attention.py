"""The peer of attention.lua, with the kernel that PyTorch chooses. It takes and prints JSON."""

import json
import statistics
import sys
import time

import torch

job = json.loads(sys.argv[1])


def seconds_of(call):
    call()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(job["calls"]):
        call()
    graph.capture_end()
    runs = []
    for _ in range(8):
        torch.cuda.synchronize()
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        runs.append(time.perf_counter() - start)
    return statistics.median(runs[1:]) / job["calls"]


def time_row(shape, dtype, backward, padded=False):
    batch, heads, key_heads, queries, keys, size = shape
    options = {"device": "cuda", "dtype": getattr(torch, dtype), "requires_grad": backward}
    q, g = (torch.randn(batch, heads, queries, size, **options) for _ in range(2))
    k, v = (torch.randn(batch, key_heads, keys, size, **options) for _ in range(2))
    mask = torch.rand(batch, 1, 1, keys, device="cuda") < 0.9 if padded else None

    def call():
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=queries > 1 and not padded, enable_gqa=key_heads < heads
        )
        return torch.autograd.grad(out, (q, k, v), g) if backward else out

    return seconds_of(call)


with torch.cuda.stream(torch.cuda.Stream()):
    print(json.dumps([time_row(**row) for row in job["rows"]]))
