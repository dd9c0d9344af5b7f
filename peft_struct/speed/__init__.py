"""Savings in time and memory for models that stay as transformers wrote them."""
