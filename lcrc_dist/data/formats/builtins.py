"""The data sets that scikit-learn ships or downloads."""

import numpy as np

from lcrc_dist.errors import InputError

DEFAULT_LFW_MIN_PER_CLASS = 10  # keeps the 158 people of the usual protocol


def load_builtin(name: str, min_per_class: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and the labels of a built-in data set."""
    from sklearn import datasets

    try:
        if name == "lfw":
            people = datasets.fetch_lfw_people(
                min_faces_per_person=min_per_class or DEFAULT_LFW_MIN_PER_CLASS
            )
            return people.images, people.target_names[people.target]
        bunch = datasets.load_digits() if name == "digits" else datasets.fetch_olivetti_faces()
        return bunch.images, bunch.target.astype(np.int64)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(
            f"data.builtin: scikit-learn could not fetch {name!r} ({error}). Without a network, "
            f"copy {datasets.get_data_home()} from a machine that has fetched it"
        ) from error
