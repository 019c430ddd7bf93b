"""The keys of the exported runs. They tell a run that `mlflow gc` removed from one that was never exported.

The ledger is stored in tags of the experiment, so it is lost, backed up and restored together with the runs.
"""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from tracking.mlflow_export.entities import compute_digest

_TAG_PREFIX = "mlflow.lcrc.exported."


class Ledger:
    """One bit mask of trial numbers per key prefix, in 16 tags, because a tag's length is limited."""

    def __init__(self, experiment_tags: Mapping[str, str]) -> None:
        self._shards: dict[str, dict[str, int]] = defaultdict(dict)
        self._changed_tag_keys: set[str] = set()
        for tag_key, text in experiment_tags.items():
            if tag_key.startswith(_TAG_PREFIX):
                masks = json.loads(zlib.decompress(base64.b64decode(text)))
                self._shards[tag_key] = {digest: int(mask, 16) for digest, mask in masks.items()}

    def __contains__(self, key: str) -> bool:
        tag_key, digest, bit = _locate_key(key)
        return bool(self._shards[tag_key].get(digest, 0) & bit)

    def set_exported(self, key: str, is_exported: bool) -> None:
        if (key in self) != is_exported:
            tag_key, digest, bit = _locate_key(key)
            self._shards[tag_key][digest] = self._shards[tag_key].get(digest, 0) ^ bit
            self._changed_tag_keys.add(tag_key)

    def pop_changed_tags(self) -> dict[str, str]:
        tag_keys, self._changed_tag_keys = self._changed_tag_keys, set()
        return {tag_key: _encode_shard(self._shards[tag_key]) for tag_key in sorted(tag_keys)}


def _encode_shard(masks: dict[str, int]) -> str:
    text = json.dumps({digest: f"{mask:x}" for digest, mask in sorted(masks.items())})
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _locate_key(key: str) -> tuple[str, str, int]:
    """Return the tag key, the digest and the bit of a run's key."""
    prefix, _, number = key.rpartition("/")
    # A study's id may also end in digits.
    if number.isdecimal() and len(number) < 8 and str(int(number)) == number:
        return *_locate_prefix(f"{prefix}/"), 1 << int(number)
    return *_locate_prefix(key), 1


@cache
def _locate_prefix(prefix: str) -> tuple[str, str]:
    digest = compute_digest(prefix)
    return _TAG_PREFIX + digest[0], digest[1:]
