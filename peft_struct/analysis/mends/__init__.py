"""For each grammar that needs them, the patches for valid code that it rejects or misreads."""
