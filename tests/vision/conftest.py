import pytest


@pytest.fixture(autouse=True)
def use_empty_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LCRC_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def embedded_counts(monkeypatch):
    """Record the number of images in each forward pass of this process."""
    from lcrc_dist.features.embedding_models import ImageEncoder

    counts, encode = [], ImageEncoder.encode

    def count_and_encode(encoder, tensors):
        counts.append(len(tensors))
        return encode(encoder, tensors)

    monkeypatch.setattr(ImageEncoder, "encode", count_and_encode)
    return counts
