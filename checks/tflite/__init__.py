"""Small TFLite models, checked against TensorFlow Lite Micro and the reference kernels of LiteRT."""
