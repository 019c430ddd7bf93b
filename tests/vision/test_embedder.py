import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data
from sklearn.base import clone

from lcrc_dist import ImageEmbedder, InputError
from lcrc_dist.serialization import export_object, restore_object

pytestmark = pytest.mark.vision

DINO, RESNET = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
PHOTOS = [data.coffee(), data.chelsea(), data.astronaut()[::4, ::2]]
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TINY_VISION = {**TINY, "image_size": 16, "patch_size": 8}


def save_photos(photos=PHOTOS):
    for index, photo in enumerate(photos):
        Image.fromarray(photo).save(f"{index}.png")
    return [f"{index}.png" for index in range(len(photos))]


def save_tiny_model(architecture="ViTForImageClassification", seed=0, directory="model", **overrides):
    """Save a small model with random weights, and return it."""
    import torch
    import transformers

    torch.manual_seed(seed)
    model_class = getattr(transformers, architecture)
    settings = (
        {"vision_config": TINY_VISION, "text_config": TINY} if architecture == "CLIPModel" else TINY_VISION
    )
    model = model_class(model_class.config_class(**settings, **overrides)).eval()
    model.save_pretrained(directory)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(directory)
    return model


def compute_tokens(model):
    from transformers import AutoImageProcessor

    inputs = AutoImageProcessor.from_pretrained("model")(images=PHOTOS, return_tensors="pt")
    return model.base_model(**inputs).last_hidden_state.detach().numpy()


def test_dinov2_equals_the_transformers_recipe():
    from transformers import AutoImageProcessor, AutoModel

    actual = ImageEmbedder(DINO, batch_size=2).fit_transform(save_photos())
    inputs = AutoImageProcessor.from_pretrained(DINO)(
        images=list(map(Image.fromarray, PHOTOS)), return_tensors="pt"
    )
    expected = AutoModel.from_pretrained(DINO)(**inputs).pooler_output.detach()
    assert (actual.shape, actual.dtype) == ((3, 384), np.float32)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_timm_model_equals_the_timm_recipe():
    import timm
    import torch

    actual = ImageEmbedder(RESNET).fit_transform(save_photos())
    model = timm.create_model(f"hf_hub:{RESNET}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(Image.fromarray(photo)) for photo in PHOTOS])).detach()
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("architecture", ["ViTForImageClassification", "CLIPModel", "ViTMAEModel"])
def test_local_models_use_only_their_stored_weights(architecture):
    from transformers import AutoImageProcessor

    model = save_tiny_model(architecture)
    inputs = AutoImageProcessor.from_pretrained("model")(images=PHOTOS, return_tensors="pt")
    if architecture == "CLIPModel":
        expected = model.visual_projection(model.vision_model(**inputs).pooler_output)
    else:  # the class token: this checkpoint has no pooler, and no patch may be masked
        model.config.mask_ratio = 0.0
        expected = model.base_model(**inputs).last_hidden_state[:, 0]
    np.testing.assert_allclose(ImageEmbedder("model").fit_transform(PHOTOS), expected.detach(), atol=1e-5)


@pytest.mark.parametrize("architecture", ["IJepaModel", "SiglipVisionModel"])
def test_a_model_without_a_class_token_gives_the_mean_of_its_patches(architecture):
    model = save_tiny_model(architecture, vision_use_head=False)
    expected = compute_tokens(model).mean(axis=1)
    np.testing.assert_allclose(ImageEmbedder("model").fit_transform(PHOTOS), expected, atol=1e-5)


def test_a_saved_embedder_keeps_its_pooling_and_does_not_share_cached_embeddings():
    tokens = compute_tokens(save_tiny_model("IJepaModel"))
    stored = export_object("image_embedder", ImageEmbedder("model").fit())
    released_state = {"revision": stored.state["revision"]}  # all that release 0.2.0 stores
    for state, expected in [(released_state, tokens[:, 0]), (stored.state, tokens.mean(axis=1))]:
        embedder = restore_object(stored.tag, stored.params, state)
        np.testing.assert_allclose(embedder.transform(PHOTOS), expected, atol=1e-5)


def test_new_weights_of_the_same_size_and_mtime_change_the_revision():
    save_tiny_model()
    tokens = compute_tokens(save_tiny_model(seed=1, directory="other"))
    first = ImageEmbedder("model").fit()
    first.transform(PHOTOS)
    path = Path("model/model.safetensors")
    status = path.stat()
    shutil.copyfile("other/model.safetensors", path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size

    second = ImageEmbedder("model").fit()
    assert first.revision_ != second.revision_ == ImageEmbedder("other").fit().revision_
    np.testing.assert_allclose(second.transform(PHOTOS), tokens[:, 0], atol=1e-5)


def test_every_form_of_an_image_gives_the_same_embedding():
    save_tiny_model()
    photos = np.array([photo[:40, :30] for photo in PHOTOS])
    paths = save_photos(photos)
    expected = ImageEmbedder("model").fit_transform(paths)
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    for images, settings in [
        (list(map(Path, paths)), {}),
        (np.array(paths)[:, None], {}),
        ([Path(path).read_bytes() for path in paths], {}),
        (list(map(Image.fromarray, photos)), {}),
        (photos, {}),
        (photos / 255, {"max_value": 1}),
        (photos.reshape(3, -1).astype(float), {"image_shape": (40, 30, 3)}),
        ([photo.ravel("F") for photo in photos] * np.ones(1), {"image_shape": (40, 30, 3), "order": "F"}),
    ]:
        np.testing.assert_allclose(
            ImageEmbedder("model", **settings).fit_transform(images), expected, atol=1e-5
        )


def test_the_cache_is_keyed_by_content_and_revision(embedded_counts):
    save_tiny_model()
    paths = save_photos()
    shutil.copy("0.png", "copy.png")
    first = ImageEmbedder("model", batch_size=2).fit_transform([*paths, "copy.png"])
    assert embedded_counts == [2, 1]
    np.testing.assert_array_equal(ImageEmbedder("model").fit_transform(["copy.png", "2.png"]), first[[0, 2]])
    assert embedded_counts == [2, 1]

    Image.fromarray(255 - PHOTOS[1]).save("1.png")
    embedder = ImageEmbedder("model").fit()
    assert (embedder.transform(paths) == first[:3]).all(axis=1).tolist() == [True, False, True]
    assert embedded_counts == [2, 1, 1]

    save_tiny_model(seed=1)
    assert np.abs(clone(embedder).fit_transform(paths)[0] - first[0]).max() > 0.01
    with pytest.raises(InputError, match="has changed"):
        embedder.transform([PHOTOS[0]])


def test_an_unusable_cache_causes_a_warning():
    save_tiny_model()
    expected = ImageEmbedder("model").fit_transform(PHOTOS)
    next(Path("cache").rglob("*.sqlite")).write_text("corrupt" * 100)
    with pytest.warns(UserWarning, match="not cached"):
        np.testing.assert_allclose(ImageEmbedder("model").fit_transform(PHOTOS), expected, atol=1e-5)


def test_memory_grows_only_by_the_embeddings():
    save_tiny_model()
    paths = save_photos(np.random.default_rng(0).integers(256, size=(500, 64, 64, 3), dtype=np.uint8))
    embedder = ImageEmbedder("model", cache=False).fit()
    embedder.transform(paths[:1])
    peaks = []
    for image_count in (50, 500):
        tracemalloc.start()
        embedder.transform(paths[:image_count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * 450 * Path(paths[0]).stat().st_size


def test_pickled_weights_and_custom_code_are_not_loaded():
    import torch

    torch.save(save_tiny_model().state_dict(), "model/pytorch_model.bin")
    Path("model/model.safetensors").unlink()
    with pytest.raises(InputError, match=r"model\.safetensors"):
        ImageEmbedder("model").fit()

    save_tiny_model(directory="custom")
    Path("custom/modeling.py").write_text("open('was_imported', 'w')")
    auto_map = {"AutoConfig": "modeling.Config", "AutoModel": "modeling.Model"}
    Path("custom/config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    with pytest.raises(InputError, match="custom code"):
        ImageEmbedder("custom").fit_transform(PHOTOS)
    assert not Path("was_imported").exists()


def test_missing_weights_are_rejected():
    save_tiny_model()
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(InputError, match=r"lacks \d+ weights"):
        ImageEmbedder("model").fit_transform(PHOTOS)


@pytest.mark.parametrize(
    ("images", "settings", "message"),
    [
        ("0.png", {}, "sequence of images"),
        (["missing.png"], {}, r"missing\.png cannot be read: no such file"),
        ([b"not an image"], {}, "image 0 of X is corrupt"),
        (np.ones((2, 20)), {}, "image_shape"),
        ([PHOTOS[0] / 255], {}, "Set max_value"),
        ([PHOTOS[0] * 2.0], {}, "Set max_value"),
        (PHOTOS, {"batch_size": 0}, "batch_size"),
        (PHOTOS, {"device": "abacus"}, "abacus"),
        (PHOTOS, {"model": "./absent"}, "no such directory"),
    ],
)
def test_invalid_input_is_rejected(images, settings, message):
    save_tiny_model()
    with pytest.raises(InputError, match=message):
        ImageEmbedder(**{"model": "model"} | settings).fit_transform(images)
