"""Models out to Unity as ONNX, and in from ML-Agents."""
