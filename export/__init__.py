"""Checkpoints to ONNX graphs to packs."""
