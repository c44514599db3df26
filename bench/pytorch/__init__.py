"""The PyTorch ranks that bench/compare runs."""
