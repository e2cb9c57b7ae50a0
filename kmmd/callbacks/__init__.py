"""Callbacks that change a penalty's weight, or choose the epoch."""

from kmmd.callbacks.leak_target import LeakTarget
from kmmd.callbacks.warm_up import WarmUp
from kmmd.callbacks.worst_group import WorstGroup

__all__ = ["LeakTarget", "WarmUp", "WorstGroup"]
