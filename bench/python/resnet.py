"""The peer of torch7.lua and training/resnet.lua: the same ResNet-50, eager, with no TF32."""

import json
import statistics
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

job = json.loads(sys.argv[1])
device = job["device"]
on_gpu = device == "cuda"
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True


def convolution(inputs, outputs, size, stride):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.branch = nn.Sequential(
            convolution(inputs, width, 1, 1),
            nn.ReLU(True),
            convolution(width, width, 3, stride),
            nn.ReLU(True),
            convolution(width, 4 * width, 1, 1),
        )
        same = inputs == 4 * width
        self.shortcut = nn.Identity() if same else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet50():
    layers, planes = [convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, blocks in enumerate([3, 4, 6, 3]):
        width = 64 << stage
        for block in range(blocks):
            layers.append(Block(planes, width, 2 if block == 0 and stage > 0 else 1))
            planes = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(planes, 1000))


with torch.device(device):
    model = resnet50()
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
