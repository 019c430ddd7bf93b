"""A supervised task whose `preprocess` step may be an image embedding.

An embedding depends only on its own image, so the images are embedded once, for all splits, without leakage.
The studies then run on the embeddings, and the saved model gets the embedder as its first step.
"""

import copy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lcrc_dist.data import Dataset, DataTable
from lcrc_dist.data.layout import Layout, build_layout
from lcrc_dist.errors import InputError
from lcrc_dist.features.embeddings import ImageEmbedder, embed_images
from lcrc_dist.model_pipeline import ModelPipeline
from lcrc_dist.search_space import to_params_key
from lcrc_dist.tasks.base import Params, RefitResult, SplitResult, TaskConfig, get_step_params
from lcrc_dist.tasks.registry import EMBEDDING_KIND
from lcrc_dist.tasks.supervised import SupervisedTask
from lcrc_dist.utils.cache import NULL_CACHE, Cache

_STEP = "preprocess"


@dataclass(frozen=True)
class _Embedding:
    embedder: ImageEmbedder  # fitted
    data: Dataset  # with the embeddings as X
    input_layout: dict[str, Any]  # of the embedder's input


class EmbeddingTask(SupervisedTask):
    def __init__(self, config: TaskConfig) -> None:
        self._embeddings: dict[str, _Embedding] = {}  # by the step's parameters
        self._active_embedding: _Embedding | None = None  # set in the copies that `_select_input` returns
        self._base_directory, self._map_batches = config.base_directory, config.map_batches
        super().__init__(config)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_map_batches": map}

    def _load_data(self, table: DataTable, config: TaskConfig, decode_images: bool = True) -> Dataset:
        needs_pixels = config.preprocess_kinds != {EMBEDDING_KIND}
        if not needs_pixels and table.color is None:
            table = table.model_copy(update={"color": True})
        return super()._load_data(table, config, decode_images=needs_pixels)

    def check(self, params: Params, cache: Cache) -> int:
        task, params, cache = self._select_input(params, cache)
        return SupervisedTask.check(task, params, cache)

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        task, params, cache = self._select_input(params, cache)
        return SupervisedTask.evaluate(task, params, repeat, split_index, cache)

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        task, params, cache = self._select_input(params, cache)
        return SupervisedTask.refit(task, params, repeat, cache)

    def get_fingerprints(self, params: Params) -> dict[str, str]:
        if (embedding := self._select_input(params, NULL_CACHE)[0]._active_embedding) is None:
            return {}
        name = params.get(f"{_STEP}.model", embedding.embedder.model)
        return {f"the embedding model {name}": embedding.embedder.revision_}

    def _dump_model(self, saved: ModelPipeline) -> bytes:
        if embedding := self._active_embedding:
            layout = saved.layout_ | embedding.input_layout
            saved = ModelPipeline([(_STEP, embedding.embedder), *saved.steps])
            saved.layout_ = layout
        return super()._dump_model(saved)

    def _select_input(self, params: Params, cache: Cache) -> tuple[EmbeddingTask, Params, Cache]:
        """Return the task, parameters and cache that run `params`, with an embedding step already applied."""
        kind, settings = get_step_params(params, _STEP)
        if kind != EMBEDDING_KIND:
            return self, params, cache
        if (key := to_params_key(self.spec.group_params(params)[_STEP])) not in self._embeddings:
            try:
                self._embeddings[key] = self._compute_embedding(settings)
            except InputError as error:
                raise InputError(f"{_STEP}: {error}") from None
        task = copy.copy(self)
        task._active_embedding, task.data = self._embeddings[key], self._embeddings[key].data
        other_params = {name: value for name, value in params.items() if not name.startswith(f"{_STEP}.")}
        return task, other_params, cache.with_namespace(EMBEDDING_KIND, key)

    def _compute_embedding(self, settings: dict[str, Any]) -> _Embedding:
        data = self.data
        if data.image_files is not None:
            images, embedder = data.image_files, ImageEmbedder(**settings)
            layout = asdict(Layout(1, target_type=data.target_type, takes_image_files=True))
        elif data.image_shape:
            settings = {"image_shape": data.image_shape, "order": data.image_order, **settings}
            embedder = ImageEmbedder(**settings)
            images, layout = data.X, build_layout(data)
        else:
            raise InputError(
                "an embedding needs images. If each sample is a row of pixels, set data.image_shape"
            )
        # A saved model must find a local model from any working directory.
        if (directory := self._base_directory / Path(str(embedder.model)).expanduser()).is_dir():
            embedder.model = str(directory.resolve())
        X = embed_images(embedder.fit(), images, self._map_batches)
        model = f"{embedder.model} (revision {embedder.revision_})"
        self.notes = [*self.notes, f"Each image is embedded as {X.shape[1]} features by {model}."]
        embedded = replace(
            data, X=X, image_shape=None, feature_names=None, source_layout=None, image_files=None
        )
        return _Embedding(embedder, embedded, layout)
