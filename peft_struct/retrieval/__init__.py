"""Choosing the exemplar that a Pass-Tuning adapter starts from, and a neighbour for each input."""

from peft_struct.retrieval.retriever import Candidate, Retrieval, initialize_prefix

__all__ = ["Candidate", "Retrieval", "initialize_prefix"]
