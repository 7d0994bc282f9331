"""Writes the features that timm's ViTs give for seeded noise, which the tests compare with ours.

build/peer/bin/python tools/benchmark/vit_reference.py python/tests/net/vit_features.npz
"""

import sys

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download

# Each one's patch and side. At 160 and 288 the positions are resized.
CASES = (16, 224), (16, 160), (32, 224), (32, 288)
BLOCKS_READ = 3, 11

features = {}
for patch, side in CASES:
    file = hf_hub_download(
        f"timm/vit_base_patch{patch}_clip_224.openai", "open_clip_model.safetensors"
    )
    name = f"vit_base_patch{patch}_clip_quickgelu_224.openai"
    model = timm.create_model(
        name, True, img_size=side, pretrained_cfg_overlay={"file": file}
    ).eval()
    image = np.random.default_rng(0).standard_normal((1, 3, side, side), np.float32)
    with torch.no_grad():
        tokens, read = (
            model.norm_pre(model._pos_embed(model.patch_embed(torch.from_numpy(image)))),
            [],
        )
        for place, block in enumerate(model.blocks):
            tokens = block(tokens)
            plain = torch.nn.functional.layer_norm(tokens[0], tokens.shape[2:])
            read += [plain[0], plain[1:].mean(0)] * (place in BLOCKS_READ)
    features[f"{patch}-{side}"] = torch.cat(read).numpy()
np.savez(sys.argv[1], allow_pickle=False, **features)
