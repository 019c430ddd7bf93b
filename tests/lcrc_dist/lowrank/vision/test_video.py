import numpy as np
import pytest
from skimage import data
from skimage.transform import resize

from lcrc_dist import InputError
from lcrc_dist.lowrank.vision import separate, video
from scripts.benchmarks.distortions import simulate_video
from tests.support.research_data import require_data_file

SCENE = resize(data.coffee(), (28, 42))


def compute_objective(frames, background, lam):
    rows = background.reshape(len(frames), -1).astype(float)
    return np.linalg.svdvals(rows).sum() + lam * np.abs(frames - background).sum()


@pytest.mark.parametrize("scene", [SCENE, SCENE[..., 0]], ids=["color", "grayscale"])
def test_the_background_is_recovered(scene):
    frames, background = simulate_video(scene, 50)
    separation = separate(frames)
    np.testing.assert_allclose(separation.background, background, atol=0.01)
    np.testing.assert_allclose(separation.foreground, frames - background, atol=0.01)
    assert separation.objective == pytest.approx(
        compute_objective(frames, separation.background, scene.size**-0.5), rel=1e-5
    )
    assert (separation.converged, separation.block_count) == (True, 1)


def test_long_videos_and_large_frames_are_solved_in_blocks(monkeypatch):
    monkeypatch.setattr(video, "_MAX_BLOCK_FRAMES", 50)
    monkeypatch.setattr(video, "_MAX_BLOCK_ENTRIES", 100_000)
    frames, background = simulate_video(SCENE, 131)
    separation = separate(frames)
    assert separation.block_count == 6
    np.testing.assert_allclose(separation.background, background, atol=0.01)


def test_uint8_frames_give_a_signed_foreground():
    frames, background = simulate_video(SCENE[..., 0], 40)
    separation = separate(np.rint(255 * frames).astype(np.uint8))
    assert np.abs(separation.foreground - 255 * (frames - background)).mean() < 1
    assert separation.foreground.min() < -100


def test_a_large_penalty_gives_a_zero_foreground():
    assert np.abs(separate(simulate_video(SCENE, 20)[0], lam=2).foreground).max() < 0.01


def test_invalid_input_is_rejected():
    with pytest.raises(InputError, match="lam must be a finite, positive number"):
        separate(np.ones((3, 4, 4)), lam=0)
    with pytest.raises(InputError, match="GB are available"):
        separate(np.broadcast_to(np.uint8(0), (10**6, 1080, 1920)))


def test_the_escalator_reaches_the_best_known_objective():
    frames = np.load(require_data_file("lowrank/escalator.npz"))["frames"] / 255
    assert compute_objective(frames, separate(frames).background, 20800**-0.5) <= 1962.6
