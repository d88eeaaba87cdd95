"""Model files, and the devices that onnxruntime runs them on."""
