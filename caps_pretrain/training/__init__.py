"""Continued pre-training of a seq2seq checkpoint on a corpus. `run.pretrain` is the way in."""
