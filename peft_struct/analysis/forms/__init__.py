"""The forms that languages share, from which each language's table is put together."""
