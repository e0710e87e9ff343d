"""Random ONNX models of several operators, held against ONNX Runtime."""
