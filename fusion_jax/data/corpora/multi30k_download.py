"""Fetching Multi30K's text files from the official repository."""

import hashlib
import http.client
import logging
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from fusion_jax.data.corpora.multi30k_files import COMMIT, HOME, TASK_FOLDER
from fusion_jax.errors import UserError, listing
from fusion_jax.files import replacing

logger = logging.getLogger(__name__)

OFFICIAL_URL = f"https://raw.githubusercontent.com/multi30k/dataset/{COMMIT}"
# German, Czech and the later test sets have no entry: only the commit pins them.
SHA256 = {
    "tok/test_2016_flickr.lc.norm.tok.en": (
        "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2"
    ),
    "tok/test_2016_flickr.lc.norm.tok.fr": (
        "1463bd5960f9bfe098ec3cd752d3df0c49c84dc646fb518964a29232658cd836"
    ),
    "tok/train.lc.norm.tok.en": (
        "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119"
    ),
    "tok/train.lc.norm.tok.fr": (
        "8fa41bb718412bcb7c5dfa58603842810a01543eae86a51279f9886b901266e1"
    ),
    "tok/val.lc.norm.tok.en": ("46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec"),
    "tok/val.lc.norm.tok.fr": ("b303e301aa21fe7822a846b2b3fb2d5a1121ec807cd5b1d006fb7b2b5507168a"),
    "image_splits/test_2016_flickr.txt": (
        "871e8ecafc66fb13e044ecccf669d04a865b4c58553227df86b933f0337a1563"
    ),
    "image_splits/train.txt": ("97ee57e160a46c7d0e75298ebf57967e1245698a6f8806436ff07e61d1a41221"),
    "image_splits/val.txt": ("db26f03eaf833ec47bfaea129ed053b68cbcfc5d1f9a09c4cdf7c88fbfea7108"),
}
_TIMEOUT_SECONDS = 30


def fetch(names: Sequence[str], folder: Path, base_url: str | None = None) -> None:
    """Make sure that `folder` has these files of the task's folder. Sound ones are kept.

    TFDS's own downloader has no timeout, and retries for minutes where there is no network.
    """
    missing = [name for name in names if not _is_there(folder, name)]
    for done, name in enumerate(missing):
        url = f"{(base_url or OFFICIAL_URL).rstrip('/')}/{TASK_FOLDER}/{name}"
        logger.info("Downloading %s", url)
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                content = response.read()
            if not _is_sound(name, content):
                raise ValueError("its SHA-256 checksum is wrong")
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = " ".join(str(error).split())
            raise UserError(
                f"{url} could not be downloaded ({reason}): put {listing(missing[done:], most=20)} "
                f"from {HOME}/tree/{COMMIT}/{TASK_FOLDER} under {folder}, "
                "or set data.path to a clone of that repository."
            ) from None
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)
        if name not in SHA256:
            logger.warning("%s has no recorded checksum, and is taken as it came.", name)


def _is_there(folder: Path, name: str) -> bool:
    path = folder / name
    if not path.is_file():
        return False
    is_sound = _is_sound(name, path.read_bytes())
    if not is_sound:
        logger.warning("%s has the wrong checksum, so it is downloaded again.", path)
    return is_sound


def _is_sound(name: str, content: bytes) -> bool:
    return name not in SHA256 or hashlib.sha256(content).hexdigest() == SHA256[name]
