"""What the TFDS builders share: a user's copy or a download, cached under its fingerprint."""

import contextlib
import hashlib
import io
import logging
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from kmmd.experiments.datasets import sources


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """TFDS says "Downloading" for any source, and warns of its own deprecations."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    tfds.disable_progress_bar()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look this data set up in Google's storage."""


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A data set in one split, `rows`. A subclass gives `PATTERN`, `features` and `examples`.

    Args:
        source: An archive or a folder. Without it, `URLS` are downloaded.
    """

    VERSION = tfds.core.Version("1.0.0")
    PATTERN: re.Pattern[str]
    URLS: tuple[str, ...] = ()

    def __init__(self, source: str | Path | None = None, **kwargs: Any) -> None:
        self.source = None if source is None else sources.checked(source)
        if self.source:
            self.fingerprint = sources.fingerprint(self.source, self.PATTERN)
        else:
            self.fingerprint = hashlib.sha256(" ".join(self.URLS).encode()).hexdigest()[:16]
        with _quiet():
            super().__init__(config=tfds.core.BuilderConfig(name=self.fingerprint), **kwargs)

    def features(self) -> dict[str, Any]:
        raise NotImplementedError

    def examples(self, source: Path) -> list[dict[str, Any]]:
        """All examples, checked before anything is written."""
        raise NotImplementedError

    def _info(self) -> tfds.core.DatasetInfo:
        features = tfds.features.FeaturesDict(self.features())
        return _LocalInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        if self.source:
            return {"rows": self._generate_examples(self.examples(self.source))}
        print(f"Downloading {self.URLS[0]}", file=sys.stderr)
        try:
            paths = [Path(path) for path in dl_manager.download(list(self.URLS))]
            with tempfile.TemporaryDirectory() as folder:
                for url, path in zip(self.URLS, paths, strict=True):
                    Path(folder, url.rpartition("/")[2]).symlink_to(path)
                examples = self.examples(Path(folder) if len(paths) > 1 else paths[0])
        except (OSError, ValueError, tfds.download.DownloadError) as error:
            raise OSError(
                f"Could not download {', '.join(self.URLS)} ({str(error)[:200]}). Fetch a copy "
                "another way, and pass it with --data PATH."
            ) from None
        return {"rows": self._generate_examples(examples)}

    def _generate_examples(self, examples: list[dict[str, Any]]) -> Iterator[tuple[int, Any]]:
        yield from enumerate(examples)

    def rows(self) -> list[dict[str, np.ndarray]]:
        """Prepare the cache if need be, and read it back in order."""
        # Downloads are not kept: a login page in place of an archive would stay there for good.
        with _quiet(), tempfile.TemporaryDirectory() as downloads:
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            self.download_and_prepare(download_dir=downloads, download_config=config)
            return list(tfds.as_numpy(self.as_dataset(split="rows")))
