"""TFDS builders for the paper's data sets, and their splits."""

import os

# TensorFlow's file layer otherwise asks the cloud metadata address whether it runs on GCE.
os.environ.setdefault("NO_GCE_CHECK", "true")
