"""Greedy decoding in fewer passes: draft some tokens, and let the model check them all at once."""
