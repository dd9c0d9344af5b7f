"""Putting keys and values in front of every attention site of an unchanged transformers model."""
