"""What a net computes in on the active device, which is not always what it asks for."""

from spdrf.net import backend, nets
from spdrf.net.backend import Message, proto


def asked_by(net: Message) -> str:
    return str(proto.NetParameter.Precision.Name(net.precision).lower())


def obstacle(net: Message) -> str | None:
    """Why it computes in fp32, though it asks for another precision."""
    asked, on_gpu = asked_by(net), backend.on_gpu()
    if asked == "bf16" and not (on_gpu or backend.cpu_has_bf16()):
        return "This processor has no bf16"
    if asked == "int8" and on_gpu:
        return "int8 is for the CPU"
    products = [x for x in nets.layers_of(net, "InnerProduct") if x.inner_product_param.axis == 2]
    if asked == "int8" and not any(nets.is_frozen(x, 1) for x in products):
        return "int8 is for a transformer's frozen blocks, which this net lacks"
    return None


def precision_of(net: Message) -> str:
    return "fp32" if obstacle(net) else asked_by(net)
