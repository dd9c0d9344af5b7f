"""From prepared rows to a trained adapter. CAPS trains with the same parts."""
