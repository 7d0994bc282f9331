"""The benchmark's nets, in PyTorch."""

import math

import torch
from torch import Tensor, nn
from workload import (
    BLOCKS_READ,
    BLOCKS_TRAINED,
    DEPTH,
    FEATURES,
    RESNET_BLOCKS,
    TREES,
    VGG_BLOCKS,
    VGG_WIDTHS,
    VITS,
    Workload,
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


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, branch: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*branch), nn.Sequential(*shortcut)

    def forward(self, images: Tensor) -> Tensor:
        return self.branch(images).add_(self.shortcut(images)).relu_()


def resnet(name: str, widening: float) -> nn.Module:
    """As in our recipes, CLIP's has its batch normalisations folded into its convolutions."""
    clip, bottleneck = name.endswith("_clip"), name not in ("resnet18", "resnet34")

    def unit(channels: int, width: int, kernel: int, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=clip)
        return [convolution, *[nn.BatchNorm2d(width)] * (not clip), nn.ReLU(inplace=True)]

    base = channels = int(64 * widening)
    if clip:
        layers = [*unit(3, base // 2, 3, 2), *unit(base // 2, base // 2, 3)]
        layers += [*unit(base // 2, base, 3), nn.AvgPool2d(2)]
    else:
        layers = [*unit(3, base, 7, 2), nn.MaxPool2d(3, 2, 1)]
    for stage, depth in enumerate(RESNET_BLOCKS[name]):
        for place in range(depth):
            width, halves = base << stage, bool(stage and not place)
            stride, pool = 1 + (halves and not clip), [nn.AvgPool2d(2)] * (halves and clip)
            outputs = width * (4 if bottleneck else 1)
            if bottleneck:
                branch = [*unit(channels, width, 1), *unit(width, width, 3, stride), *pool]
                branch += unit(width, outputs, 1)
            else:
                branch = [*unit(channels, width, 3, stride), *unit(width, width, 3)]
            shortcut = [*pool, *unit(channels, outputs, 1, stride)] * (channels != outputs)
            layers.append(Residual(branch[:-1], shortcut[:-1]))
            channels = outputs
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, FEATURES)
    )


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.project, self.narrow = nn.Linear(width, width), nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.qkv(tokens).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts.unbind())
        tokens = tokens + self.project(mixed.transpose(1, 2).flatten(2))
        wide = self.widen(tokens)
        return tokens + self.narrow(wide * torch.sigmoid(1.702 * wide))


class Vit(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, blocks: int, patch: int, side: int) -> None:
        super().__init__()
        self.embed, self.norm = nn.Conv2d(3, width, patch, patch, bias=False), nn.LayerNorm(width)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1 + (side // patch) ** 2, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.requires_grad_(False).blocks[-BLOCKS_TRAINED:].requires_grad_()

    def forward(self, images: Tensor) -> Tensor:
        patches = self.embed(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(len(images), -1, -1), patches], 1) + self.positions
        tokens = self.norm(tokens)
        read: list[Tensor] = []
        for place, block in enumerate(self.blocks, -len(self.blocks)):
            tokens = block(tokens)
            if place >= -BLOCKS_READ:
                plain = nn.functional.layer_norm(tokens, self.norm.normalized_shape)
                read += plain[:, 0], plain[:, 1:].mean(1)
        return torch.cat(read, 1)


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


def network(work: Workload) -> Forest:
    is_vgg = work.net in VGG_BLOCKS
    if work.net in VITS:
        last = nn.Linear(2 * BLOCKS_READ * VITS[work.net][0], FEATURES)
        model = Forest(nn.Sequential(Vit(*VITS[work.net], work.side), last))
    else:
        model = Forest(
            vgg(VGG_BLOCKS[work.net], work.side) if is_vgg else resnet(work.net, work.width)
        )
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if is_vgg else "linear")
    nn.init.normal_(model.backbone[-1].weight, std=0.005)
    return model
