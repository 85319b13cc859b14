"""The peer of torch7.lua and training/resnet.lua: torchvision's ResNet-50, eager, with no TF32."""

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
autocast = getattr(torch, job["autocast"]) if "autocast" in job else None
if autocast:  # its faster layout in 16 bits
    model, images = (each.to(memory_format=torch.channels_last) for each in (model, images))
optimizer = torch.optim.SGD(model.parameters(), fused=True, **job["sgd"])

times = []
for step in range(job["warm_up"] + job["steps"]):
    if on_gpu and step == job["warm_up"]:
        torch.cuda.reset_peak_memory_stats()  # the search for algorithms takes more
    start = time.perf_counter()
    optimizer.zero_grad()
    with torch.autocast(device, autocast, enabled=autocast is not None):
        loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    if on_gpu:
        torch.cuda.synchronize()
    times.append(time.perf_counter() - start)
peak = torch.cuda.max_memory_allocated() if on_gpu else 0
print(json.dumps({"seconds": statistics.median(times[job["warm_up"]:]), "peak": peak}))
