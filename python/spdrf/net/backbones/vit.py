"""Vision transformers (Dosovitskiy et al., 2021) and CLIP's variant of them, under timm's names.

CLIP's has no bias on its patches, and normalises once before its first block. The top is, for each
block that is read, a normalisation with no gain and then a TokenSummary.
"""

import re
from dataclasses import dataclass

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.net.backbones.interface import Builder, Family, Tensors, preprocessing_of
from spdrf.net.backend import Parameters, proto
from spdrf.net.views import Preprocessing


@dataclass(frozen=True)
class Shape:
    width: int
    blocks: int
    patch: int
    side: int  # For which its positions are stored.
    clip: bool


HEAD_SIZE, WIDENING = 64, 4
SIZES = {"tiny": (192, 12), "small": (384, 12), "base": (768, 12), "large": (1024, 24)}
NAMES = (
    *(f"vit_{size}_patch16_224" for size in SIZES),
    "vit_base_patch32_224",
    "vit_large_patch14_224",
    *(
        f"vit_{shape}_clip{gelu}_{side}"
        for shape, side in (
            ("base_patch16", 224),
            ("base_patch32", 224),
            ("large_patch14", 224),
            ("large_patch14", 336),
        )
        for gelu in ("", "_quickgelu")
    ),
)
PATTERN = rf"vit_({'|'.join(SIZES)})_patch(\d+)(_clip)?(?:_quickgelu)?_(\d+)"
CLIP_INPUT = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)

QUICK_TAGS, EXACT_TAGS = "openai|metaclip_.*", "laion2b.*|datacomp.*|.*_ft_.*"

OPENAI_PREFIX = "visual."
# timm's name for each part of OpenAI's names.
TIMM_FOR_OPENAI = {
    "conv1": "patch_embed.proj",
    "class_embedding": "cls_token",
    "positional_embedding": "pos_embed",
    "ln_pre": "norm_pre",
    "transformer.resblocks": "blocks",
    "ln_1": "norm1",
    "ln_2": "norm2",
    "in_proj_": "qkv.",
    "out_proj": "proj",
    "c_fc": "fc1",
    "c_proj": "fc2",
}
BLOCK_LAYERS = "norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"

# Those that it loads, and those after the last block.
PLAIN_TENSORS = (
    rf"(patch_embed.proj|norm_pre|blocks\.\d+\.({'|'.join(BLOCK_LAYERS)}))\.(weight|bias)"
    r"|cls_token|pos_embed|proj|(norm|fc_norm|ln_post|head|pre_logits)\..*"
)


def shape_of(architecture: str) -> Shape:
    size, patch, clip, side = re.findall(PATTERN, architecture)[0]
    return Shape(*SIZES[size], int(patch), int(side), bool(clip))


class Vit(Family):
    pattern, architectures, fields = PATTERN, NAMES, ("read_block", "gelu")
    files = "model.safetensors", "open_clip_model.safetensors"

    def build(self, net: Builder, image: str, architecture: str) -> str:
        shape, settings = shape_of(architecture), net.settings
        read = list(settings.read_block) or [shape.blocks - 1]
        if max(read) >= shape.blocks or len(set(read)) < len(read):
            raise SpdrfError(
                f"read_block must name blocks 0 to {shape.blocks - 1}, each at most once"
            )
        usual = proto.GELUParameter.QUICK if shape.clip else proto.GELUParameter.EXACT
        gelu = {"form": settings.gelu if settings.HasField("gelu") else usual}
        epsilon = {} if shape.clip else {"epsilon": 1e-6}

        def normalise(name: str, blob: str) -> str:
            return net.add(name, "LayerNorm", blob, blobs=2, layer_norm_param=epsilon or None)

        def linear(name: str, blob: str, widening: int) -> str:
            own = {"num_output": widening * shape.width, "axis": 2}
            return net.add(name, "InnerProduct", blob, blobs=2, inner_product_param=own)

        patches = {
            "num_output": shape.width,
            "kernel_size": [shape.patch],
            "stride": [shape.patch],
            "bias_term": not shape.clip,
        }
        blob = net.add(
            "patch_embed.proj",
            "Convolution",
            image,
            blobs=2 - shape.clip,
            convolution_param=patches,
        )
        blob = net.add(
            "pos_embed", "Tokens", blob, blobs=2, tokens_param={"grid": shape.side // shape.patch}
        )
        blob = normalise("norm_pre", blob) if shape.clip else blob
        for block in range(max(read) + 1):
            name = f"blocks.{block}"
            branch = linear(f"{name}.attn.qkv", normalise(f"{name}.norm1", blob), 3)
            heads = {"heads": shape.width // HEAD_SIZE}
            branch = net.add(f"{name}.attn.mix", "Attention", branch, attention_param=heads)
            blob = net.add(f"{name}.attn", "Eltwise", blob, linear(f"{name}.attn.proj", branch, 1))
            branch = linear(f"{name}.mlp.fc1", normalise(f"{name}.norm2", blob), WIDENING)
            branch = net.add(f"{name}.mlp.act", "GELU", branch, gelu_param=gelu)
            blob = net.add(name, "Eltwise", blob, linear(f"{name}.mlp.fc2", branch, 1))
            if block in read:
                plain = net.add(
                    f"{name}.normalised", "LayerNorm", blob, layer_norm_param={"affine": False}
                )
                net.add(f"{name}.summary", "TokenSummary", plain)
        return net.add("summaries", "Concat", *(f"blocks.{block}.summary" for block in read))

    def recognises(self, tensors: Tensors) -> bool:
        return "blocks.0.attn.qkv.weight" in _timm_names(tensors)

    def convert(self, tensors: Tensors) -> Parameters:
        names = _timm_names(tensors)
        if foreign := [x for x in names if not re.fullmatch(PLAIN_TENSORS, x)]:
            raise SpdrfError(f"it has {foreign[0]}, and so is not a plain ViT")
        blocks = [x.removesuffix(".norm1.weight") for x in names if x.endswith(".norm1.weight")]
        modules = ["patch_embed.proj", *["norm_pre"] * ("norm_pre.weight" in names)]
        modules += (f"{block}.{layer}" for block in sorted(blocks) for layer in BLOCK_LAYERS)
        layers: Parameters = {}
        for module in modules:
            kinds = ["weight", *["bias"] * (f"{module}.bias" in names)]
            layers[module] = [tensors[names[f"{module}.{kind}"]] for kind in kinds]
        token, positions = (tensors[names[name]] for name in ("cls_token", "pos_embed"))
        return layers | {"pos_embed": [token.ravel(), positions.reshape(-1, token.size)]}

    def preprocessing(self, config: Json, tensors: Tensors) -> Preprocessing | None:
        by_names = preprocessing_of(*CLIP_INPUT) if _is_openais(tensors) else None
        return super().preprocessing(config, tensors) or by_names

    def gelu(self, config: Json) -> str | None:
        # timm gives one name to CLIP's shapes, whichever GELU their weights need.
        tag = config.get("pretrained_cfg", {}).get("tag") or ""
        if "quickgelu" in config.get("architecture", "") or re.fullmatch(QUICK_TAGS, tag):
            return "QUICK"
        return "EXACT" if re.fullmatch(EXACT_TAGS, tag) else None


def _is_openais(tensors: Tensors) -> bool:
    return f"{OPENAI_PREFIX}class_embedding" in tensors


def _timm_names(tensors: Tensors) -> dict[str, str]:
    """The file's name for each of timm's."""
    if not _is_openais(tensors):
        return {name: name for name in tensors}
    parts = re.compile("|".join(map(re.escape, TIMM_FOR_OPENAI)))
    return {
        parts.sub(lambda x: TIMM_FOR_OPENAI[x[0]], name.removeprefix(OPENAI_PREFIX)): name
        for name in tensors
        if name.startswith(OPENAI_PREFIX)
    }


FAMILY = Vit()
