"""`train` and `evaluate`. They import torch only once the paths that they were given are good."""

from .results import Evaluation, Run
from .scoring import evaluate
from .training import train

__all__ = ["Evaluation", "Run", "evaluate", "train"]
