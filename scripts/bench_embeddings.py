"""Benchmark image embedding against a plain batched loop. It needs the `vision` extra."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import batched
from typing import Any

import numpy as np
from benchmarks.harness import BenchmarkResult, main, measure_seconds, register_case
from PIL import Image
from skimage import data

from lcrc_dist import ImageEmbedder

DINO, RESNET = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
PEAK_MEMORY_PROGRAM = """
import glob, resource, sys
from lcrc_dist import ImageEmbedder
ImageEmbedder(sys.argv[1]).fit_transform(glob.glob(sys.argv[2] + "/*.jpg"))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
"""


@contextmanager
def create_photos(image_count: int) -> Iterator[tuple[str, list[str]]]:
    """Yield a directory of distinct 500×375 JPEG files, and their paths. The cache starts empty."""
    photo = data.coffee()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["LCRC_CACHE"] = directory
        paths = [f"{directory}/{index}.jpg" for index in range(image_count)]
        for index, path in enumerate(paths):
            top, left = divmod(index, 100)
            Image.fromarray(photo[top : top + 375, left : left + 500]).save(path)
        yield directory, paths


def embed_in_plain_loop(model: Any, processor: Any, paths: list[str]) -> np.ndarray:
    import torch

    outputs = []
    with torch.inference_mode():
        for batch in batched(paths, 16, strict=False):
            inputs = processor(
                images=[Image.open(path).convert("RGB") for path in batch], return_tensors="pt"
            )
            outputs.append(model(**inputs).pooler_output.numpy())
    return np.concatenate(outputs)


@register_case
def throughput() -> Iterator[BenchmarkResult]:
    import torch
    from transformers import AutoImageProcessor, AutoModel

    torch.set_num_threads(1)  # the harness limits only the libraries that are loaded when it starts
    for name, image_count in [(DINO, 32), (RESNET, 64)]:
        with create_photos(image_count) as (directory, paths):
            embedder = ImageEmbedder(name, device="cpu").fit()
            model, processor = AutoModel.from_pretrained(name), AutoImageProcessor.from_pretrained(name)
            workload, peer = (
                partial(embedder.transform, paths),
                partial(embed_in_plain_loop, model, processor, paths),
            )
            rounds = []
            for index in range(3):
                os.environ["LCRC_CACHE"] = f"{directory}/{index}"
                rounds.append([measure_seconds(each, budget=1e-9) for each in (workload, peer)])
            seconds, peer_seconds = np.min(rounds, axis=0)
            size = f"{name}, {image_count} photos"
            yield BenchmarkResult("`ImageEmbedder`", size, "a batched loop", seconds, peer_seconds)
            yield BenchmarkResult(
                "`ImageEmbedder`, cached", size, "a batched loop", measure_seconds(workload), peer_seconds
            )


@register_case
def memory() -> Iterator[BenchmarkResult]:
    for image_count in (100, 1000):
        with create_photos(image_count) as (directory, _):
            start = time.perf_counter()
            output = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_PROGRAM, RESNET, directory])
            seconds, size = time.perf_counter() - start, f"{RESNET}, {image_count:,} photos"
            yield BenchmarkResult("`ImageEmbedder`", size, "", seconds, None, float(output), "whole process")


if __name__ == "__main__":
    if find_spec("torch"):
        main()
    else:
        print("skipped the embedding benchmarks: they need the vision extra", file=sys.stderr)
