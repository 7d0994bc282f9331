"""Vision transformers: their weights, their precisions and their exports."""

import json
import re
from pathlib import Path

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from conftest import append, assert_exports_agree, edit, predictions
from safetensors.numpy import save_file

from spdrf import Hardware, Model, SpdrfError, train
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backbones, backend, nets
from spdrf.net.backend import proto
from spdrf.net.precision import asked_by
from spdrf.net.pretrained import check_fit
from spdrf.net.recipe import load_recipe
from spdrf.run import jobs
from spdrf.run.starting_weights import read_starting_weights

TINY, WIDTH = "vit_tiny_patch16_224", 192
INPUT = {"mean": [0.5] * 3, "std": [0.5] * 3}
OPENAI_FOR_TIMM = {
    "^patch_embed.proj": "conv1",
    "^cls_token": "class_embedding",
    "^pos_embed": "positional_embedding",
    "^blocks": "transformer.resblocks",
    r"norm(\d)": r"ln_\1",
    "qkv.": "in_proj_",
    "attn.proj": "attn.out_proj",
    "fc1": "c_fc",
    "fc2": "c_proj",
}


def timms_tensors(blocks=3):
    random = np.random.default_rng(0)
    shapes = {"cls_token": (1, 1, WIDTH), "pos_embed": (1, 197, WIDTH)}
    modules = {"patch_embed.proj": (WIDTH, 3, 16, 16)}
    for block in (f"blocks.{place}" for place in range(blocks)):
        modules |= {f"{block}.norm{n}": (WIDTH,) for n in (1, 2)}
        for name, outputs, inputs in (
            ("attn.qkv", 3, 1),
            ("attn.proj", 1, 1),
            ("mlp.fc1", 4, 1),
            ("mlp.fc2", 1, 4),
        ):
            modules[f"{block}.{name}"] = outputs * WIDTH, inputs * WIDTH
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {
        name: np.float32(random.normal(re.search(r"norm\d.weight", name) is not None, 0.04, shape))
        for name, shape in shapes.items()
    }


@pytest.fixture
def weights():
    Path("config.json").write_text(json.dumps({"architecture": TINY, "pretrained_cfg": INPUT}))
    save_file(timms_tensors(), "model.safetensors")
    return "model.safetensors"


@pytest.fixture
def vit(recipe):
    """The demo's forest, on the first three blocks."""
    trunk = f"""name: "trunk" type: "Backbone" bottom: "data" top: "trunk"
        backbone_param {{ architecture: "{TINY}" read_block: [1, 2] }} }}
        layer {{ name: "standardised" type: "Standardise" bottom: "trunk" top: "standardised" }}
        layer {{ name: "features" type: "InnerProduct" bottom: "standardised" top: "features"
        inner_product_param {{ num_output: 128 weight_filler {{ type: "gaussian" std: 0.001 }} }} }}
        layer {{ name: "forest\""""
    edit(recipe / "net.prototxt", r'(?s)name: "conv1".*name: "forest"', trunk)
    edit(recipe / "solver.prototxt", r"base_lr: \S+", "base_lr: 0.01")
    edit(recipe / "solver.prototxt", r"max_iter: \d+", "max_iter: 30")
    return recipe


def run(recipe, weights, out, **options):
    faces = synthetic_faces(36, seed=0, count=120)
    return train(faces.file, recipe, out, weights=weights, methods="drf", quiet=True, **options)


def ages(run):
    return np.array([float(row["prediction"]) for row in predictions(run)])


def trunk_alone(side, **settings):
    shape = {"shape": [{"dim": [1, 3, side, side]}]}
    net = proto.NetParameter(
        layer=[{"name": "in", "type": "Input", "top": ["in"], "input_param": shape}]
    )
    nets.add(net, "trunk", "Backbone", "in", backbone_param=settings)
    return nets.in_phase(backbones.expanded(net), "TEST")


@pytest.mark.slow
@pytest.mark.parametrize("patch", [16, 32])
def test_features_are_pytorchs_on_openais_weights(patch):
    architecture = f"vit_base_patch{patch}_clip_224"
    pretrained = read_starting_weights(f"hf:timm/{architecture}.openai")
    references = np.load(Path(__file__).with_name("vit_features.npz"))
    sides = [int(name[3:]) for name in references if name.startswith(str(patch))]
    assert len(sides) == 2
    for side, precision, bound in (
        (sides[0], "fp32", 1e-4),
        (sides[1], "fp32", 1e-4),
        (224, "int8", 0.1),
    ):
        net = trunk_alone(side, architecture=architecture, read_block=[3, 11])
        Hardware(precision=precision).configure(net)
        model = backend.make_net(net)
        assert check_fit(pretrained, net, model) == list(model.params)
        backend.set_parameters(model, pretrained.parameters)
        rgb = np.random.default_rng(0).standard_normal((1, 3, side, side), np.float32)
        found = model.forward(**{"in": rgb[:, ::-1]})["spdrf/trunk"][0]
        expected = references[f"{patch}-{side}"]
        assert np.linalg.norm(found - expected) < bound * np.linalg.norm(expected)


def test_openais_names_and_narrow_types_give_the_same_weights():
    timms = {name: x.astype(ml_dtypes.bfloat16) for name, x in timms_tensors(11).items()}
    save_file(timms, "timm.safetensors")
    openais = {"token_embedding.weight": np.ones(3)}
    for name, values in timms.items():
        for pattern, replacement in OPENAI_FOR_TIMM.items():
            name = re.sub(pattern, replacement, name)
        openais[f"visual.{name}"] = np.float32(values.squeeze())
    save_file(openais, "FaRL.SafeTensors")
    timm, openai = map(read_starting_weights, ("timm.safetensors", "FaRL.SafeTensors"))
    assert timm.digest == openai.digest
    assert timm.preprocessing is None
    assert np.allclose(openai.preprocessing.mean, [104.09, 116.75, 122.77], atol=0.01)


def test_files_that_are_not_a_vit_are_named(weights):
    tensors = timms_tensors()
    Path("cut.safetensors").write_bytes(Path(weights).read_bytes()[:100_000])
    save_file({"encoder.weight": np.ones(2)}, "other.safetensors")
    save_file(tensors | {"blocks.0.ls1.gamma": np.ones(WIDTH)}, "scaled.safetensors")
    save_file(tensors | {"pos_embed": np.ones(5)}, "bent.safetensors")
    save_file(tensors | {"cls_token": np.ones(WIDTH, np.int8)}, "bytes.safetensors")
    del tensors["blocks.2.mlp.fc1.weight"]
    save_file(tensors, "part.safetensors")
    for name, words in {
        "absent": "no such file",
        "bent": "is not as its makers would save it",
        "bytes": "cls_token is quantised",
        "cut": "is cut short",
        "other": "they start with encoder.weight",
        "scaled": "ls1.gamma, and so is not a plain ViT",
        "part": "it lacks 'blocks.2.mlp.fc1.weight'",
    }.items():
        with pytest.raises(SpdrfError, match=f"^{name}.safetensors.*{words}"):
            read_starting_weights(f"{name}.safetensors")


def test_weights_of_the_other_gelu_are_refused(vit, weights, monkeypatch):
    Path("config.json").write_text(
        json.dumps({"architecture": TINY, "pretrained_cfg": INPUT | {"tag": "openai"}})
    )
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, revision: name)
    with pytest.raises(SpdrfError, match="give the Backbone gelu: QUICK"):
        run(vit, "hf:x", "run")


def test_later_blocks_are_left_out_and_settings_are_checked(vit):
    assert [x.name for x in nets.layers_of(load_recipe(vit).net, "Attention")][
        -1
    ] == "blocks.2.attn.mix"
    for field, value, words in (
        ("trunk.read_block", "12", "blocks 0 to 11"),
        ("trunk.architecture", "resnet18", "resnet18 has no use for read_block"),
    ):
        with pytest.raises(SpdrfError, match=words):
            load_recipe(vit, ((field, value),))


def test_a_side_that_the_patch_does_not_divide_is_refused(vit, weights):
    edit(vit / "net.prototxt", r"(face|crop)_size: \d+", "")
    with pytest.raises(SpdrfError, match="a crop_size that 16 divides, not 36"):
        run(vit, weights, "run")


def test_int8_is_recorded_and_its_model_works_in_fp32(vit, weights, spdrf):
    exact = run(vit, weights, "exact")
    rough = run(vit, weights, "rough", hardware=Hardware(precision="int8"))
    assert (exact["precision"], rough["precision"]) == ("fp32", "int8")
    assert 0 < np.abs(ages("rough") - ages("exact")).mean() < ages("exact").std() / 10
    faces = synthetic_faces(36, seed=1, count=20).file
    own = Model("rough").score(faces).age
    in_fp32 = Model("rough", hardware=Hardware(precision="fp32"))
    assert 0 < np.abs(in_fp32.score(faces).age - own).mean() < own.std() / 10
    assert_exports_agree(in_fp32, faces)
    assert "Exports compute in fp32" in spdrf("export", "rough", "--caffe", "folder")
    assert np.array_equal(Model("folder").score(faces).age, in_fp32.score(faces).age)
    assert "fp32" not in spdrf("export", "exact", "--onnx", "exact.onnx")


def test_a_net_that_asks_for_int8_runs_on_caffes_engine_in_fp32(vit, weights):
    append(vit / "net.prototxt", "precision: INT8")
    assert (
        run(vit, weights, "run", fold=0, hardware=Hardware(engine="caffe"))["precision"] == "fp32"
    )


def test_features_from_a_gpu_are_recorded_as_fp32(vit, weights, gpu):
    append(vit / "net.prototxt", "precision: INT8")
    options = {"set": {"pace.heads_on_gpu": False}, "hardware": Hardware(gpu), "fold": 0}
    assert run(vit, weights, "run", **options)["precision"] == "fp32"
    assert asked_by(Model("run").net) == "fp32"


def test_many_faces_get_the_fewest_views_and_workers_need_no_trunk(vit, weights, monkeypatch):
    changes = {"pace.views_suit_faces": 10, "pace.fewest_views": 1}
    run(vit, weights, "plain", set=changes, folds=2)
    assert len(Model("plain").card.views) == 1
    for unused in ({"data.max_rotation": 10}, {"pace.scoring_zoom": [[0.8]]}):
        with pytest.raises(SpdrfError, match=r"would change nothing.*raise pace.cached_views"):
            run(vit, weights, "other", set=changes | unused)
    spread = jobs.spread
    monkeypatch.setattr(jobs, "spread", lambda *given: (Path(weights).unlink(), spread(*given)))
    run(vit, weights, "workers", set=changes, folds=2, jobs=2)
    assert predictions("workers") == predictions("plain") and not Path(weights).exists()


def test_int8_without_a_transformer_is_recorded_as_fp32(recipe, faces, spdrf):
    options = "--data", faces.file, "--recipe", recipe, "--method", "drf", "--out", "run"
    assert "which this net lacks" in spdrf("train", *options, "--precision", "int8")
    assert json.loads(Path("run/results.json").read_text())["precision"] == "fp32"


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_last_block_trains_and_exports(vit, weights, device, request):
    hardware = Hardware(request.getfixturevalue("gpu") if device == "gpu" else None)
    edit(vit / "net.prototxt", "read_block", 'gelu: QUICK train_from: "blocks.2" read_block')
    edit(vit / "solver.prototxt", "max_iter: 30", "max_iter: 4")
    edit(vit / "pace.prototxt", "$(?!\n)", "cached_views: 1 calibration_share: 0")
    run(vit, weights, "run", hardware=hardware)
    assert_exports_agree(Model("run"), synthetic_faces(36, seed=1, count=20).file)
    start = read_starting_weights(weights).parameters
    end = backend.read_caffemodel(Path("exported/model.caffemodel")).parameters
    moved = {name for name in start if not np.array_equal(start[name][0], end[name][0])}
    assert moved == {name for name in start if name.startswith("blocks.2.")}
