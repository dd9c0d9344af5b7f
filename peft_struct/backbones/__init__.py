"""Pretrained models: finding and loading them, and what differs between their families."""
