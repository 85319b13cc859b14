"""The peer of bench/torch7.lua: torchvision's ResNet-50 in eager PyTorch, without TF32."""

import json
import statistics
import sys
import time

import torch
import torch.nn.functional as F
import torchvision

job = json.loads(sys.argv[1])
device = job["device"]
on_gpu = device == "cuda"
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True

with torch.device(device):
    model = torchvision.models.resnet50()
    images, labels = torch.randn(job["batch"], 3, 224, 224), torch.randint(1000, (job["batch"],))
optimizer = torch.optim.SGD(model.parameters(), fused=True, **job["sgd"])

times = []
for step in range(job["warm_up"] + job["steps"]):
    if on_gpu and step == job["warm_up"]:
        torch.cuda.reset_peak_memory_stats()  # the search for algorithms takes more
    start = time.perf_counter()
    optimizer.zero_grad()
    F.cross_entropy(model(images), labels).backward()
    optimizer.step()
    if on_gpu:
        torch.cuda.synchronize()
    times.append(time.perf_counter() - start)
peak = torch.cuda.max_memory_allocated() if on_gpu else 0
print(json.dumps({"seconds": statistics.median(times[job["warm_up"]:]), "peak": peak}))
