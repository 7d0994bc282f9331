"""PyTorch's side of the benchmark. It is spared the data: its one batch waits on the device."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from workload import (
    DEPTH,
    FEATURES,
    LEAF_UPDATE_BATCHES,
    LEAF_UPDATE_ITERATIONS,
    RESNET_WIDTHS,
    TREES,
    VGG_BLOCKS,
    VGG_WIDTHS,
    Workload,
    serve,
)

LEAVES = 2 ** (DEPTH - 1)


def vgg(blocks: tuple[int, ...], side: int) -> nn.Module:
    layers, channels = [], 3
    for count, width in zip(blocks, VGG_WIDTHS, strict=True):
        for _ in range(count):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2, ceil_mode=side % 2 == 1))
        side = (side + 1) // 2
    layers.append(nn.Flatten())
    for inputs in (channels * side * side, 4096):
        layers += [nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(4096, FEATURES))


def unit(channels: int, width: int, kernel: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        stride = width // channels
        self.branch = nn.Sequential(
            unit(channels, width, 3, stride), nn.ReLU(inplace=True), unit(width, width, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else unit(channels, width, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return (self.branch(images) + self.shortcut(images)).relu_()


def resnet18() -> nn.Module:
    layers, channels = [unit(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width in RESNET_WIDTHS:
        layers += [Residual(channels, width), Residual(width, width)]
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, FEATURES))


class Forest(nn.Module):  # type: ignore[misc]
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.index = nn.Buffer(
            torch.stack([torch.randperm(FEATURES)[: LEAVES - 1] for _ in range(TREES)])
        )
        self.mean = nn.Buffer(torch.linspace(0, 70, LEAVES).repeat(TREES, 1))
        self.variance = nn.Buffer(torch.full((TREES, LEAVES), 400.0))

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Each sample's log-likelihood."""
        splits = self.backbone(inputs).float()[:, self.index]
        branches = nn.functional.logsigmoid(torch.stack([splits, -splits], -1))
        reach = branches[:, :, 0]
        for level in range(1, DEPTH - 1):
            reach = (
                reach[..., None] + branches[:, :, 2**level - 1 : 2 ** (level + 1) - 1]
            ).flatten(2)
        squares = (labels[:, None, None] - self.mean) ** 2 / self.variance
        joint = reach - (squares + torch.log(2 * math.pi * self.variance)) / 2
        return joint.flatten(1).logsumexp(1) - math.log(TREES)


def leaf_update(work: Workload) -> Callable[[], object]:
    """In NumPy or in PyTorch, by the variant."""
    library = np if work.variant == "numpy" else torch
    random, samples = np.random.default_rng(0), work.batch * LEAF_UPDATE_BATCHES
    reach = library.asarray(random.dirichlet(np.ones(LEAVES), (samples, TREES)).astype(np.float32))
    labels = library.asarray(random.uniform(0, 70, (samples, 1, 1)).astype(np.float32))
    start = library.asarray(np.linspace(0, 70, LEAVES, dtype=np.float32))

    def update() -> object:
        mean, variance = start, 400 + 0 * start
        for _ in range(LEAF_UPDATE_ITERATIONS):
            share = reach * library.exp((labels - mean) ** 2 * (-0.5 / variance)) * variance**-0.5
            share = share / share.sum(2)[..., None]
            mass = share.sum(0)
            mean = (share * labels).sum(0) / mass
            variance = ((share * (labels - mean) ** 2).sum(0) / mass).clip(4.0)
        return mean, variance

    return update


def network_step(work: Workload, device: str) -> Callable[[], object]:
    """Variants: "eager" has PyTorch's defaults; "tuned" and the compile modes are its best."""
    tuned = work.variant != "eager"
    torch.backends.cudnn.benchmark = tuned
    torch.backends.cuda.matmul.allow_tf32 = tuned
    labels = 70 * torch.rand(work.batch, device=device)
    if work.net == "forest":
        model = Forest(nn.Identity())
        if work.variant != "tuned":
            model = torch.compile(model, mode=work.variant)
        inputs = torch.randn(work.batch, FEATURES, requires_grad=True)
        return lambda: model(inputs, labels).mean().neg().backward()

    model = Forest(resnet18() if work.net == "resnet18" else vgg(VGG_BLOCKS[work.net], work.side))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    nn.init.normal_(model.backbone[-1].weight, std=0.005)
    layout = torch.channels_last if tuned else torch.contiguous_format
    model.to(device, memory_format=layout).train(work.training)
    inputs = torch.randn(work.batch, 3, work.side, work.side, device=device).to(
        memory_format=layout
    )
    if work.precision == "bf16" and not work.training:
        model.backbone.bfloat16()  # Or autocast would round the weights anew for every batch.
    solver = torch.optim.SGD(model.parameters(), 1e-5, 0.9, weight_decay=5e-4, fused=tuned or None)
    if work.variant not in ("eager", "tuned"):
        model = torch.compile(model, mode=work.variant)

    def step() -> None:
        with (
            torch.set_grad_enabled(work.training),
            torch.autocast(device, torch.bfloat16, work.precision == "bf16"),
        ):
            log_likelihood = model(inputs, labels)
        if work.training:
            log_likelihood.mean().neg().backward()
            solver.step()
            solver.zero_grad()

    return step


def build(work: Workload) -> Callable[[int], float]:
    torch.manual_seed(0)
    if work.gpu is not None:
        torch.cuda.set_device(work.gpu)
    device = "cpu" if work.gpu is None else "cuda"
    step = leaf_update(work) if work.net == "leaves" else network_step(work, device)
    synchronize = getattr(torch, device).synchronize

    def seconds_a_step(steps: int) -> float:
        synchronize()
        started = time.perf_counter()
        for _ in range(steps):
            step()
        synchronize()
        return (time.perf_counter() - started) / steps

    seconds_a_step(1 if device == "cpu" else 4)
    return seconds_a_step


if __name__ == "__main__":
    serve(build)
