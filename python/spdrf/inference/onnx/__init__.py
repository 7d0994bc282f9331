"""A model in standard ONNX operators."""
