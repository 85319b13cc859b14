"""PyTorch's side of indexing.lua: the same work, timed in the same way."""

import torch
from measure import report

COUNT = 2**26

with torch.device("cuda"):
    x, table = torch.randn(COUNT), torch.zeros(2**16, 1024)
    anywhere, rows = torch.randint(COUNT, (COUNT,)), torch.randint(2**16, (2**16,))
    batch, labels = torch.randint(2**16, (128,)), torch.randint(10, (128, 1))
    padded = rows.index_fill(0, torch.randint(2**16, (2**14,)), 0)
    scores, few, few_rows = torch.randn(128, 10), torch.randint(2**16, (50,)), torch.randn(50, 1024)
matrix, doubles, mask = x.view(-1, 1024), x.double(), x > 0
picked, chosen = matrix.new_empty(128, 1024), scores.new_empty(128, 1)

report("index 128 rows", lambda: torch.index_select(matrix, 0, batch, out=picked), 200)
report("gather 128x1", lambda: torch.gather(scores, 1, labels, out=chosen), 200)
report("scatter 128x1", lambda: scores.scatter_(1, labels, 1), 200)
report("indexAdd 50 rows", lambda: table.index_add_(0, few, few_rows), 200)
report("index 65536 rows", lambda: matrix.index_select(0, rows), 2)
report("indexAdd 65536 rows", lambda: table.index_add_(0, rows, matrix), 2)
report("the same, a fifth to one row", lambda: table.index_add_(0, padded, matrix), 1)
report("gather at random", lambda: x.gather(0, anywhere), 1)
report("scatter at random", lambda: table.view(-1).scatter_(0, anywhere, x), 1)
for length in (32, 1024, 65536):
    report(f"sort rows of {length}", lambda n=length: x.view(-1, n).sort(stable=True), 1)
report("sort one row", lambda: x.sort(stable=True), 1)
report("sort one row, float64", lambda: doubles.sort(stable=True), 1)
for length in (1024, 65536):
    report(f"top 10 of rows of {length}", lambda n=length: x.view(-1, n).topk(10), 1)
report("top 100 of one row", lambda: x.topk(100), 1)
report("maskedSelect half", lambda: x.masked_select(mask), 1)
report("randperm of 60000", lambda: torch.randperm(60000, device="cuda"), 20)
