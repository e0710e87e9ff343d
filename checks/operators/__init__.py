"""The operator tests that come with the onnx package."""
