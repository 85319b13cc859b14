"""The peer of operations.lua: PyTorch on a GPU, or NumPy on the CPU.

It reads a row as a line of JSON, times it as operations.lua does, and answers with a line.
"""

import importlib
import json
import math
import statistics
import sys
import time

library, device, clock_id = sys.argv[1], sys.argv[2], int(sys.argv[3])
xp = importlib.import_module(library)
IS_TORCH = library == "torch"
synchronize = xp.cuda.synchronize if device == "cuda" else lambda: None


def softmax(x, axis):
    powers = xp.exp(x - x.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return powers


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    shifted -= xp.log(xp.exp(shifted).sum(axis, keepdims=True))
    return shifted


def sort(x, axis, columns=slice(None)):
    order = x.argsort(axis, kind="stable")[:, columns]
    return xp.take_along_axis(x, order, axis), order


if IS_TORCH:
    NAMES = {"aten": xp.ops.aten, "device": xp.device(device)}
    NAMES["here"] = {"device": NAMES["device"]}
else:
    xp.seterr(all="ignore")
    NAMES = {"rng": xp.random.default_rng(1), "here": {"dtype": xp.float32}}
    NAMES.update(softmax=softmax, log_softmax=log_softmax, sort=sort)


def generate(tensor, count):
    unit = xp.rand(count, device=device) if IS_TORCH else NAMES["rng"].random(count)
    low, high = tensor["low"], tensor["high"]
    if tensor["values"] == "words":
        data = xp.exp(unit * math.log(high)) - 1
    elif tensor["values"] == "padded":
        data = ((unit - 0.2) / 0.8 * high).clip(0, high - 1)
    elif tensor["indices"]:
        data = (unit * high).clip(0, high - 1)
    elif "float" in tensor["dtype"]:
        data = low + unit * (high - low)
    else:
        data = xp.floor(low + unit * (high - low + 1)).clip(low, high)
    dtype = getattr(xp, "bool" if tensor.get("boolean") else tensor["dtype"])
    return data.to(dtype) if IS_TORCH else data.astype(dtype)


pools = {}


def storage_for(name, tensor):
    span, key = tensor["span"], (name, tensor["values"], tensor["dtype"])
    if tensor["indices"]:
        return generate(tensor, span)
    if key not in pools or len(pools[key]) < span:
        pools[key] = generate(tensor, math.ceil(span * 1.3))
    return xp.asarray(pools[key][:span], copy=True) if tensor.get("written") else pools[key]


def make(name, tensor):
    storage, sizes, strides = storage_for(name, tensor), tensor["sizes"], tensor["strides"]
    if IS_TORCH:
        return storage.as_strided(sizes, strides, tensor["offset"])
    size = storage.itemsize
    return xp.ndarray(
        sizes, storage.dtype, storage, tensor["offset"] * size, [size * step for step in strides]
    )


def seconds_per_call(run, batch_seconds):
    def batch(calls):
        start = time.clock_gettime(clock_id)
        run(calls)
        synchronize()
        return time.clock_gettime(clock_id) - start

    synchronize()
    calls = 1
    while (first := batch(calls)) < batch_seconds:
        calls *= 2
    more = 4 if first < 4 * batch_seconds else 2 if first < 40 * batch_seconds else 0
    return statistics.median([first] + [batch(calls) for _ in range(more)]) / calls


def answer(row):
    names = dict(NAMES, xp=xp, **(row["numbers"] or {}))
    for name, tensor in (row["tensors"] or {}).items():
        names[name] = make(name, tensor)
    try:
        exec(row.get("setup", ""), names)
        exec(f"def run(calls):\n for _ in range(calls):\n  {row['call']}", names)
        result = (exec if row.get("statement") else eval)(row["call"], names)
        result = result[0] if isinstance(result, tuple) else result
        count = math.prod(result.shape) if hasattr(result, "shape") else None
        return {"seconds": seconds_per_call(names["run"], row["batch_seconds"]), "count": count}
    finally:
        names.clear()  # `run` and its globals are a cycle, which would keep the tensors


print(json.dumps({"version": xp.__version__}), flush=True)
for line in sys.stdin:
    try:
        reply = answer(json.loads(line))
    except Exception as error:
        reply = {"error": str(error).splitlines()[0]}
    print(json.dumps(reply), flush=True)
