"""`train`, `evaluate` and `export`. They check their paths before they import torch."""

from .exporting import export
from .results import Evaluation, Run
from .scoring import evaluate
from .training import train

__all__ = ["Evaluation", "Run", "evaluate", "export", "train"]
