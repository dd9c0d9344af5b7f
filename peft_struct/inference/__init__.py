"""Applying a trained adapter."""
