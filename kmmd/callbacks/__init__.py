"""Callbacks that change a penalty's weight."""

from kmmd.callbacks.leak_target import LeakTarget
from kmmd.callbacks.warm_up import WarmUp

__all__ = ["LeakTarget", "WarmUp"]
