"""Searching a penalty's weight and bandwidth with keras-tuner."""

from kmmd.tuning.problem import Best
from kmmd.tuning.your_model import search

__all__ = ["Best", "search"]
