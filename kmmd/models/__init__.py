"""The paper's networks, and preprocessing that is exported with a model."""

from kmmd.models import cells  # noqa: F401 (so that saved tables' models load)
from kmmd.models.autoencoder import Autoencoder
from kmmd.models.classifier import classifier
from kmmd.models.generator import Generator
from kmmd.models.preprocessing import LocalContrast, TfIdf
from kmmd.models.table_encoding import TableEncoding

__all__ = ["Autoencoder", "Generator", "LocalContrast", "TableEncoding", "TfIdf", "classifier"]
