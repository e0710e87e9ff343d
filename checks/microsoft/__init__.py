"""ONNX Runtime's own operators, compared with ONNX Runtime."""
