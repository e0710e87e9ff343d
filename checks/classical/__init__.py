"""The operators of `ai.onnx.ml`, and the files that converters write with them."""
