"""The paper's networks, and preprocessing that is exported with a model."""

from kmmd.models.autoencoder import Autoencoder
from kmmd.models.classifier import classifier
from kmmd.models.generator import Generator
from kmmd.models.preprocessing import LocalContrast, TfIdf

__all__ = ["Autoencoder", "Generator", "LocalContrast", "TfIdf", "classifier"]
