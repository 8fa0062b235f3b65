"""The one importer: ONNX and QONNX files, and PyTorch modules by way of them. Needs the extra `onnx`."""
