import re
import tracemalloc
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from lcrc_dist import InputError
from lcrc_dist.data import DataTable, load_dataset, read_arrays, read_image, read_queries
from lcrc_dist.data.errors import MissingLabelsError
from lcrc_dist.data.layout import build_layout
from tests.support.research_data import require_data_file

RNG = np.random.default_rng(0)
GRAY = RNG.integers(256, size=(6, 5, 4), dtype=np.uint8)
COLOR = RNG.integers(256, size=(6, 5, 4, 3), dtype=np.uint8)
LABELS = [0, 1] * 3


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_image(name, image, **options):
    Path("root", name).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(Path("root", name), **options)


def save_tree(*names):
    """Save one constant image per name. Its value is the index of the name."""
    for index, name in enumerate(names):
        save_image(name, np.full((3, 2), index, np.uint8), format="PNG")


def list_class_files(prefix, classes=("ash", "oak")):
    return [f"{prefix}{label}/{index}.png" for label in classes for index in range(2)]


def load_data(path="root", **keys):
    return load_dataset(DataTable(path=path, **keys), Path())


def get_label_by_value(data):
    return dict(zip(data.X[:, 0].astype(int).tolist(), data.y.tolist(), strict=True))


def get_test_values(data):
    return {name: data.X[rows, 0].tolist() for name, rows in data.given_tests.items()}


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L", "RGB"])
def test_transparency_is_composited_on_white(mode):
    alpha = np.array([[0, 51, 255]], np.uint8) if mode.endswith("A") else np.array([[0, 255, 255]], np.uint8)
    if mode.endswith("A"):
        image, options = Image.new(mode, (3, 1)), {}
        image.putalpha(Image.fromarray(alpha))
    else:  # one color is declared transparent
        image = Image.fromarray(np.array([[7, 0, 0]], np.uint8)).convert(mode)
        options = {"transparency": image.getpixel((0, 0))}
    save_image("1.png", image, **options)
    assert read_image("root/1.png").tolist() == (255 - alpha).tolist()
    assert (np.atleast_3d(read_image("root/1.png", color=True)) == 255 - alpha[..., None]).all()


@pytest.mark.parametrize(
    ("dtype", "values", "divisor"),
    [
        (np.int32, [-70_000, 100, 2**31 - 1], 1),
        (np.uint32, [0, 100, 2**32 - 1], 1),
        (np.float32, [-0.5, 0.25, 1e6], 1),
        (np.uint16, [0, 257, 65_535], 257),
    ],
)
def test_only_16_bit_values_are_rescaled(dtype, values, divisor):
    tifffile.imwrite("1.tif", np.array([values], dtype))
    assert read_image("1.tif").tolist() == [[value / divisor for value in values]]


def save_pages(name, pages):
    save_image(name, pages[0], save_all=True, append_images=list(map(Image.fromarray, pages[1:])))


def test_multi_page_files_in_class_directories_need_a_decision():
    save_pages("ash/stack.tif", GRAY[:3])
    save_image("oak/1.tif", GRAY[3])
    save_pages("oak/2.tif", GRAY[4:])
    with pytest.raises(InputError, match=r'stack\.tif has 3 pages.*data\.pages to "all".*"first"'):
        load_data()
    data = load_data(pages="all")
    assert (data.X.tolist(), data.y.tolist()) == (GRAY.reshape(6, -1).tolist(), ["ash"] * 3 + ["oak"] * 3)
    assert data.sources[2:4].tolist() == ["ash/stack.tif (page 3)", "oak/1.tif"]
    assert load_data(pages="first").X.tolist() == GRAY[[0, 3, 4]].reshape(3, -1).tolist()
    assert read_queries("root", build_layout(data)).X.tolist() == data.X.tolist()

    Path("labels.csv").write_text("file,label\n2.tif,c\nstack.tif,a\n1.tif,b\n")
    assert load_data(pages="all", y_path="labels.csv").y.tolist() == list("aaabcc")


def test_a_single_multi_page_file_is_a_stack():
    save_pages("stack.tif", GRAY)
    assert read_arrays("root/stack.tif")["stack"].tolist() == GRAY.tolist()
    assert load_data("root/stack.tif", y=LABELS).X.tolist() == GRAY.reshape(6, -1).tolist()
    with pytest.raises(InputError, match="6 pages"):
        read_image("root/stack.tif")


def test_embedded_previews_are_not_pages():
    with tifffile.TiffWriter("1.tif") as writer:
        writer.write(GRAY[0], photometric="minisblack")
        writer.write(GRAY[0, :2, :2], photometric="minisblack", subfiletype=1)
    assert read_image("1.tif").tolist() == GRAY[0].tolist()
    Image.new("L", (8, 8), 90).save("1.jpg", "MPO", save_all=True, append_images=[Image.new("L", (4, 4))])
    np.testing.assert_allclose(read_image("1.jpg"), np.full((8, 8), 90), atol=1)


@pytest.mark.parametrize(
    ("train", "held_out"),
    [
        ("train", "test"),
        ("train", "val"),
        ("Training", "Validation"),
        ("TRAIN", "valid"),
        ("training_set", "test_set"),
        ("train2017", "val2017"),
        ("Train Images", "Testing"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/train", "archive/dev"),
    ],
)
def test_split_directories_in_usual_spellings(train, held_out):
    save_tree(*list_class_files(f"{train}/"), *list_class_files(f"{held_out}/"))
    data = load_data()
    assert data.y.tolist() == ["ash", "ash", "oak", "oak"] * 2
    assert get_test_values(data) == {held_out.rpartition("/")[2]: [4, 5, 6, 7]}


def test_validation_and_test_directories_are_both_held_out():
    save_tree(*list_class_files("train/"), *list_class_files("val/"), *list_class_files("test/", ["oak"]))
    assert list(get_test_values(load_data()).items()) == [("test", [8, 9]), ("val", [4, 5, 6, 7])]
    assert get_test_values(load_data(test_path="root/val")) == {"test": [4, 5, 6, 7]}
    with pytest.raises(InputError, match=r"data\.test_fraction.*its own held-out data"):
        load_data(test_fraction=0.5)


@pytest.mark.parametrize("test_file", ["test/1.png", "test/unknown/1.png", "test/images/1.png"])
def test_unlabeled_and_stray_directories_are_skipped_with_a_note(test_file):
    save_tree(*list_class_files("train/"), test_file, "plots/loss.png", "train/unlabeled/1.png", "logo.png")
    data = load_data(test_fraction=0.5)
    assert (get_label_by_value(data), data.given_tests) == ({0: "ash", 1: "ash", 2: "oak", 3: "oak"}, {})
    notes = " ".join(data.notes)
    assert all(name in notes for name in ("'test'", "'plots'", "'train/unlabeled'", "'logo.png'"))


def test_train_can_be_a_class():
    save_tree(*list_class_files("", ["bus", "train"]))
    assert load_data().y.tolist() == ["bus", "bus", "train", "train"]


@pytest.mark.parametrize(
    ("names", "keys", "classes"),
    [
        (
            list_class_files("", ["bus", "test", "train"]),
            {"split_directories": False},
            ["bus", "test", "train"],
        ),
        (list_class_files("", ["ash", "oak", "test"]), {"ignore": ["test"]}, ["ash", "oak"]),
        ([*list_class_files("train/"), "extra/1.png"], {"split_directories": True}, ["ash", "oak"]),
        (list_class_files("val/") + list_class_files("test/"), {"path": "root/val"}, ["ash", "oak"]),
    ],
)
def test_ambiguous_directories_name_the_key_that_decides(names, keys, classes):
    save_tree(*names)
    with pytest.raises(InputError, match=rf"data\.{next(iter(keys))}"):
        load_data()
    assert np.unique(load_data(**keys).y).tolist() == classes


@pytest.mark.parametrize(
    ("template", "classes"),
    [
        ("{label}.{index}.jpg", ["cat", "dog"]),
        ("{label}_{index}.png", ["beagle", "great_dane"]),
        ("{label}{index}.png", ["cat", "dog"]),
        ("{label} ({index}).png", ["cat", "dog"]),
        ("{label}__{index}.png", ["obj1", "obj2"]),
        ("img_{unique}_{label}.png", ["cat", "dog"]),
        ("{label}.{word}", ["subject01", "subject02"]),
        ("{label}-{index}", ["cat", "dog"]),
    ],
)
def test_labels_in_file_names(template, classes):
    labels = np.repeat(classes, 3).tolist()
    save_tree(
        *(
            template.format(label=label, index=row % 3, unique=row, word=["happy", "sad", "wink"][row % 3])
            for row, label in enumerate(labels)
        ),
        "thumbnails/1.png",
    )
    Path("root/README").write_text("P1 is the first person")
    data = load_data()
    assert get_label_by_value(data) == dict(enumerate(labels))
    assert "part of the file names" in " ".join(data.notes)


def test_ambiguous_file_names_list_patterns_that_work():
    save_tree("ann_happy.png", "ann_sad.png", "bob_happy.png", "bob_sad.png")
    with pytest.raises(InputError, match=r"data\.label_pattern") as error:
        load_data()
    patterns = re.findall(r"'(\^\S* ?[^']*)' gives", str(error.value))
    labels = [load_data(label_pattern=pattern).y.tolist() for pattern in patterns]
    assert labels == [["ann", "ann", "bob", "bob"], ["happy", "sad"] * 2]
    for pattern, message in [
        ("^(ann)", r"does not match 'bob_happy\.png'"),
        ("ann", "group"),
        ("(", "invalid"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_data(label_pattern=pattern)


def test_numbers_in_file_names_are_not_assumed_to_be_labels():
    save_tree("20240101_1201.png", "20240101_1305.png", "20240102_0900.png", "20240102_1000.png")
    with pytest.raises(InputError, match="ambiguous"):
        load_data()
    assert load_data(label_pattern=r"_(\d+)", target_type="continuous").y.tolist() == [1201, 1305, 900, 1000]


def test_numbered_files_have_no_labels():
    save_tree(*(f"img{index}.png" for index in range(12)))
    with pytest.raises(MissingLabelsError, match=r"data\.y_path"):
        load_data()


def test_split_directories_with_labels_in_file_names():
    train = [f"train/{label}.{index}.jpg" for label in ("cat", "dog") for index in range(2)]
    save_tree(*train, "val/dog.7.jpg", "test1/1.jpg", "test1/2.jpg")
    data = load_data()
    assert (data.y.tolist(), get_test_values(data)) == (["cat", "cat", "dog", "dog", "dog"], {"val": [4]})


def write_labels(keys, labels, header="file,label\n"):
    rows = [f"{key},{label}\n" for key, label in zip(keys, labels, strict=True)]
    Path("labels.csv").write_text(header + "".join(rows[::-1]))


@pytest.mark.parametrize("header", ["file,label\n", "id,breed\n", ""])
@pytest.mark.parametrize("key", ["{}.png", "{}", "data/root/{}.png", "root\\{}.png"])
def test_a_label_table_is_joined_on_the_file_name(key, header):
    stems, labels = [1, 2, 10, 11, 20, 3], ["ash", "oak", "oak", "ash", "ash", "oak"]
    save_tree(*(f"{stem}.png" for stem in stems))
    write_labels(map(key.format, stems), labels, header)
    assert get_label_by_value(load_data(y_path="labels.csv")) == dict(enumerate(labels))


@pytest.mark.parametrize(("keys", "unmatched"), [("abc", "d"), ("abcx", "d"), ("abcdx", "x"), ("abcdd", "d")])
def test_an_unmatched_file_name_is_an_error(keys, unmatched):
    save_tree(*(f"{stem}.png" for stem in "abcd"))
    write_labels([f"{key}.png" for key in keys], LABELS[: len(keys)])
    with pytest.raises(InputError, match=rf"'{unmatched}\.png'"):
        load_data(y_path="labels.csv")


def test_one_label_table_serves_all_split_directories():
    names = [*(f"train/{index}.png" for index in range(4)), "test/0.png", "test/1.png"]
    save_tree(*names)
    write_labels(names, [0, 1, 0, 1, 1, 0])
    data = load_data(y_path="labels.csv")
    assert (data.y.tolist(), get_test_values(data), data.warnings) == (
        [0, 1, 0, 1, 1, 0],
        {"test": [4, 5]},
        (),
    )

    # The test images have the names of training images, but no rows of their own.
    write_labels([f"{index}.png" for index in range(4)], LABELS[:4])
    data = load_data(y_path="labels.csv")
    assert (data.y.tolist(), data.given_tests) == (LABELS[:4], {})


def test_files_without_an_image_suffix_are_identified_by_content():
    save_tree("ash/a", "ash/b.jfif", "oak/c", "oak/d.png", "oak/d.png.bak")
    Path("root/oak/notes").write_text("BMI, age")
    data = load_data()
    assert data.sources.tolist() == ["ash/a", "ash/b.jfif", "oak/c", "oak/d.png"]
    assert read_queries("root/oak/c", build_layout(data)).X.tolist() == [[2] * 6]


def test_a_symlink_cycle_is_not_followed():
    save_tree(*list_class_files(""))
    Path("root/ash/link").symlink_to("../oak")
    Path("root/oak/link").symlink_to("../ash")
    assert len(load_data().y) == 8


@pytest.mark.parametrize("source", ["root", "stack.npz", "stack.mat"])
def test_color_is_kept_only_on_request(source):
    for index, image in enumerate(COLOR):
        save_image(f"{index // 3}/{index}.png", image)
    np.savez("stack.npz", x=COLOR, y=LABELS)
    savemat("stack.mat", {"x": np.moveaxis(COLOR, 0, -1), "y": LABELS})
    gray, color = load_data(source), load_data(source, color=True)

    assert (gray.image_shape, color.image_shape) == ((5, 4), (5, 4, 3))
    assert "data.color = true" in " ".join(gray.notes)
    expected = np.asarray(Image.fromarray(COLOR[1]).convert("L"))
    np.testing.assert_allclose(gray.X[1].reshape(5, 4, order=gray.image_order), expected, atol=0.51)
    assert color.X[1].reshape(5, 4, 3, order=color.image_order).tolist() == COLOR[1].tolist()
    assert load_data(source, color=True, image_shape=[3, 2]).X.shape == (6, 18)
    for queries in ("root", "stack.npz"):
        assert read_queries(queries, build_layout(color)).X.tolist() == color.X.tolist()


@pytest.mark.parametrize("source", ["root", "stack.npz"])
def test_an_oversized_image_shape_is_rejected_before_allocation(source):
    save_tree(*list_class_files("", range(15)))
    np.savez("stack.npz", x=np.tile(GRAY, (5, 1, 1)), y=LABELS * 5)
    tracemalloc.start()
    with pytest.raises(InputError, match=r"image_shape = \[5000, 5000\].*too large"):
        load_data(source, image_shape=[5000, 5000])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5000 * 5000


def test_undecoded_images_are_identified_by_content():
    for name, image in {"a/1.png": COLOR[0], "a/2.png": GRAY[0, :2], "b/3.png": COLOR[0]}.items():
        save_image(name, image)
    data = load_dataset(DataTable(path="root"), Path(), decode_images=False)
    assert (data.X[0] == data.X).all(axis=1).tolist() == [True, False, True]
    assert [Path(file.path).name for file in data.image_files] == ["1.png", "2.png", "3.png"]
    assert read_queries("root/a", asdict(data.source_layout)).sources.tolist() == ["1.png", "2.png"]


@pytest.mark.parametrize(
    ("name", "counts"), [("flowers", (200, 94, 20)), ("yalefaces", (164, 0, 15))], ids=["flowers", "yale"]
)
def test_public_image_directories_need_no_keys(name, counts):
    data = load_dataset(DataTable(path=require_data_file(f"images/{name}")), Path(), decode_images=False)
    assert (data.n_training, len(data.y) - data.n_training, len(set(data.y))) == counts
