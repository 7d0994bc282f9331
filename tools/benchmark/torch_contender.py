"""PyTorch's side of the benchmark. It is spared the data: its one batch waits on the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch_models import LEAVES, Forest, network
from workload import (
    CACHED_FEATURES,
    FEATURES,
    FOLDS,
    LEAF_UPDATE_BATCHES,
    LEAF_UPDATE_ITERATIONS,
    NARROW,
    TREES,
    Workload,
    serve,
    timed,
)


def leaf_update(work: Workload) -> Callable[[], object]:
    """In NumPy or in PyTorch, by the variant."""
    library = np if work.variant == "numpy" else torch
    random, samples = np.random.default_rng(0), work.batch * LEAF_UPDATE_BATCHES
    reach = library.asarray(random.dirichlet(np.ones(LEAVES), (samples, TREES)).astype(np.float32))
    labels = library.asarray(random.integers(0, 70, (samples, 1, 1)).astype(np.float32))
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

    model = network(work)
    layout = torch.channels_last if tuned else torch.contiguous_format
    model.to(device, memory_format=layout).train(work.training)
    inputs = torch.randn(work.batch, 3, work.side, work.side, device=device).to(
        memory_format=layout
    )
    if work.precision == "bf16" and not work.training:
        model.backbone.bfloat16()  # Or autocast would round the weights anew for every batch.
    trained = [x for x in model.parameters() if x.requires_grad]
    if work.precision == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, inplace=True)
    solver = torch.optim.SGD(trained, 1e-5, 0.9, weight_decay=5e-4, fused=tuned or None)
    if work.variant not in ("eager", "tuned"):
        torch._inductor.config.freezing = not work.training  # Folds and packs the weights once.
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


def heads_step(work: Workload) -> Callable[[], object]:
    """One step of every fold's head, as one batch. It is spared the leaf update and all files."""
    cached, labels = torch.randn(8000, CACHED_FEATURES), 70 * torch.rand(8000)
    shapes = (CACHED_FEATURES, NARROW), (1, NARROW), (NARROW, FEATURES), (1, FEATURES)
    parameters = [nn.Parameter(0.01 * torch.randn(FOLDS, *shape)) for shape in shapes]
    forest = Forest(nn.Identity())
    solver = torch.optim.SGD(parameters, 1e-5, 0.9, weight_decay=5e-4, fused=True)

    def loss(rows: Tensor) -> Tensor:
        narrow = torch.baddbmm(parameters[1], cached[rows], parameters[0])
        features = torch.baddbmm(parameters[3], narrow, parameters[2])
        return -forest(features.flatten(0, 1), labels[rows].flatten()).sum() / work.batch

    chosen = loss if work.variant == "tuned" else torch.compile(loss, mode=work.variant)

    def step() -> None:
        chosen(torch.randint(len(cached), (FOLDS, work.batch))).backward()
        solver.step()
        solver.zero_grad()

    return step


def build(work: Workload) -> Callable[[int], float]:
    torch.manual_seed(0)
    if work.gpu is not None:
        torch.cuda.set_device(work.gpu)
    device = "cpu" if work.gpu is None else "cuda"
    special = {"leaves": leaf_update, "heads": heads_step}.get(work.net)
    step = special(work) if special else network_step(work, device)
    return timed(step, getattr(torch, device).synchronize, 1 if device == "cpu" else 4)


if __name__ == "__main__":
    serve(build)
