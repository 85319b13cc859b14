"""The peer of linalg.lua. It takes rows as JSON, and prints each one's seconds and residual."""

import json
import statistics
import sys
import time

import torch
from torch import linalg

job = json.loads(sys.argv[1])
synchronize = torch.cuda.synchronize if job["device"] == "cuda" else lambda: None
torch.set_default_device(job["device"])

CALLS = {
    "solveTriangular": lambda a, b: linalg.solve_triangular(a, b, upper=False),
    "inverse": linalg.inv,
    "lstsq": lambda a, b: linalg.lstsq(a, b).solution,
    "svd": lambda a: linalg.svd(a, full_matrices=False),
}


def of_solution(a, b, x):
    return (a @ x - b).norm() / (a.norm() * x.norm())


RESIDUALS = {
    "solve": of_solution,
    "solveTriangular": of_solution,
    "cholesky": lambda a, low: (low @ low.T - a).tril().norm() / a.tril().norm(),
    "inverse": lambda a, x: of_solution(a, torch.eye(len(a)), x),
    "qr": lambda a, q, r: (q @ r - a).norm() / a.norm(),
    "lstsq": lambda a, b, x: (a.T @ (a @ x - b)).norm() / (a.norm() * b.norm()),
    "eigh": lambda a, w, v: (v * w @ v.T - a).norm() / a.norm(),
    "svd": lambda a, u, s, vt: (u * s @ vt - a).norm() / a.norm(),
}


def draw(name, dtype, batch, rows, columns, count=None):
    a = torch.randn(batch, rows, columns, dtype=getattr(torch, dtype))
    if name == "cholesky":
        a = a @ a.mT / rows + torch.eye(rows)
    elif name == "eigh":
        a = a + a.mT
    elif name == "solveTriangular":
        a = (a / rows).tril() + 3 * torch.eye(rows)
    elif batch > 1 and rows == columns and name != "svd":
        a = (a + 3 * rows**0.5 * torch.eye(rows)).flip(1)
    return [a, torch.randn(batch, rows, count, dtype=a.dtype)] if count else [a]


def run(row):
    name, operands, times = row["name"], draw(**row), []
    call = CALLS.get(name) or getattr(linalg, name)
    while len(times) < 2 or sum(times[1:]) < job["seconds"] and len(times) < 30:
        results = None
        synchronize()
        start = time.perf_counter()
        results = call(*operands)
        synchronize()
        times.append(time.perf_counter() - start)
    results = [results] if torch.is_tensor(results) else list(results)
    firsts = [tensor[0].double() for tensor in operands + results]
    residual = RESIDUALS[name](*firsts).item() if name in RESIDUALS else 0
    return statistics.median_low(times[1:]), residual


print(json.dumps([run(row) for row in job["rows"]]))
