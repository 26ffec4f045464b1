"""Kaggle: the client, mount points, kernels and the offline bundle."""
