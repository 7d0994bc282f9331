import pytest
from conftest import append, assert_exports_agree, edit

from spdrf import Model, train

FILLED = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" std: 0.1 }'
RANDOM = 'filler { type: "uniform" min: 0.5 max: 1.5 }'
# Each reads the layer before it.
ZOO = [
    f'"Convolution" convolution_param {{ num_output: 8 kernel_h: 3 kernel_w: 2 pad_h: 2 pad_w: 1 dilation: 2 group: 2 {FILLED} }}',  # noqa: E501
    '"BatchNorm"',
    f'"Scale" scale_param {{ bias_term: true {RANDOM} }}',
    f'"PReLU" prelu_param {{ {RANDOM} }}',
    '"Pooling" pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }',
    '"LRN" lrn_param { alpha: 0.5 }',
    '"Pooling" pooling_param { pool: MAX kernel_size: 3 stride: 2 }',
    '"MVN"',
    '"ELU"',
    f'"Bias" bias_param {{ {RANDOM} }}',
    '"ReLU" relu_param { negative_slope: 0.1 }',
    '"Eltwise" bottom: "z7" eltwise_param { coeff: [0.5, -2] }',
    '"Concat" bottom: "z8"',
    '"Dropout"',
    '"TanH"',
    '"AbsVal"',
    '"Power" power_param { power: 2 scale: 2 shift: -1 }',
    '"BNLL"',
    '"Exp" exp_param { base: 2 scale: 0.5 shift: 1 }',
    '"Log" log_param { base: 3 scale: 2 shift: -1 }',
    '"Reshape" reshape_param { shape { dim: [0, -1, 2] } }',
    '"Reduction" reduction_param { operation: MEAN axis: 2 coeff: 0.5 }',
    '"Flatten"',
]


@pytest.mark.parametrize("method", ["drf", "drf-median", "l1"])
def test_each_kind_of_model(recipe, faces, method):
    edit(recipe / "solver.prototxt", "max_iter: 6", "max_iter: 60")
    train(faces.file, recipe, "run", methods=method, protocol="none", quiet=True)
    assert Model("run").card.calibration
    assert_exports_agree(Model("run"), faces.file)


def test_other_layers_and_uncalibrated_intervals(recipe, faces):
    bottoms = ["pool1", *(f"z{place}" for place in range(len(ZOO)))]
    layers = "".join(
        f'layer {{ name: "{top}" bottom: "{bottom}" top: "{top}" type: {layer} }}\n'
        for bottom, top, layer in zip(bottoms, bottoms[1:], ZOO, strict=False)
    )
    edit(
        recipe / "net.prototxt", r'(?s)layer {\s+name: "conv2".*?(?=layer {\s+name: "fc3")', layers
    )
    edit(recipe / "net.prototxt", 'bottom: "pool2"', f'bottom: "{bottoms[-1]}"')
    edit(recipe / "solver.prototxt", "max_iter: 6", "max_iter: 30")
    append(recipe / "pace.prototxt", "calibration_share: 0")
    train(faces.file, recipe, "run", methods="drf,drf-median", quiet=True)
    for method in ("drf", "drf-median"):
        assert not Model("run", method).card.calibration
        assert_exports_agree(Model("run", method), faces.file)


def test_a_layer_that_cannot_be_exported_is_named(spdrf, recipe, faces):
    edit(recipe / "net.prototxt", 'name: "relu3" type: "ReLU"', 'name: "soft" type: "Swish"')
    train(faces.file, recipe, "run", methods="drf", quiet=True)
    assert "layer 'soft': its type Swish" in spdrf("export", "run", "--onnx", "x.onnx", fails=True)
