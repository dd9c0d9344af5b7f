"""From source folders, CodeSearchNet files or a Hub data set to shards of annotated functions."""

from caps_pretrain.corpus.building import build_corpus
from caps_pretrain.corpus.shards import Corpus, is_corpus, open_corpus

__all__ = ["Corpus", "build_corpus", "is_corpus", "open_corpus"]
