"""The `separate`, `align` and `rectify` commands."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click

from lcrc_dist.errors import InputError

_output_option = click.option(
    "--out",
    "output_directory",
    type=Path,
    metavar="DIR",
    help="A new or empty output directory. Default: named after the input, in the current directory.",
)


def _add_stack_parameters(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the argument and the options that `read_image_stack` takes."""
    for add_parameter in [
        click.option(
            "--scale",
            type=click.FloatRange(0, 1, min_open=True),
            default=1.0,
            help="Resize the images by this factor first.",
        ),
        click.option(
            "--axis",
            type=click.Choice(["first", "last"]),
            help="The array axis that indexes the images. Default: last in a .mat file, otherwise first.",
        ),
        click.option("--variable", metavar="NAME", help="The array to read, if the file contains several."),
        click.argument("input_path", metavar="INPUT", type=Path),
    ]:
        command = add_parameter(command)
    return command


@contextmanager
def _create_output_directory(requested: Path | None, input_path: Path, suffix: str) -> Iterator[Path]:
    """Yield an empty, writable directory. If it was created here and is still empty on exit, remove it."""
    directory = requested or Path(f"{input_path.resolve().stem}-{suffix}")
    try:
        is_new = not directory.exists()
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise InputError(f"{directory} is not empty: remove it, or set --out to another directory")
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"cannot write to the directory {directory}: {error.strerror}") from None
    try:
        yield directory
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()


@click.command()
@_add_stack_parameters
@click.option(
    "--lam",
    type=float,
    help="The ℓ₁ weight. A larger value gives a sparser foreground. Default: 1/√(values per frame).",
)
@_output_option
def separate(input_path: Path, lam: float | None, output_directory: Path | None, **options: Any) -> None:
    """Separate a video into background and foreground.

    INPUT is a video file, a directory of frames or an array file. The camera must be static.
    """
    from lcrc_dist.data.formats.image_stacks import read_image_stack
    from lcrc_dist.lowrank.vision import video
    from tracking.output.image_files import write_separation

    with _create_output_directory(output_directory, input_path, "separated") as directory:
        stack = read_image_stack(input_path, **options)
        click.echo(f"Separating {stack}.", err=True)
        separation = video.separate(stack.images, lam)
        write_separation(directory, stack, separation)
    summary = {
        "folder": str(directory),
        "frames": len(stack.names),
        "lam": separation.lam,
        "rank": separation.rank,
        "objective": separation.objective,
        "gap": separation.gap,
        "converged": separation.converged,
        "blocks": separation.block_count,
    }
    click.echo(json.dumps(summary))


@click.command()
@_add_stack_parameters
@click.option(
    "--motion",
    type=click.Choice(
        ["translation", "euclidean", "similarity", "affine", "projective"], case_sensitive=False
    ),
    default="similarity",
    show_default=True,
    help="The family of transforms.",
)
@_output_option
def align(input_path: Path, motion: str, output_directory: Path | None, **options: Any) -> None:
    """Align a batch of images with each other (RASL).

    INPUT is a directory of equally sized images, an array file or a video file.
    """
    from lcrc_dist.data.formats.image_stacks import read_image_stack
    from lcrc_dist.lowrank.vision import rasl
    from tracking.output.image_files import write_alignment

    with _create_output_directory(output_directory, input_path, "aligned") as directory:
        stack = read_image_stack(input_path, **options)
        click.echo(f"Aligning {stack}.", err=True)
        alignment = rasl.align(stack.images, motion)
        write_alignment(directory, stack, alignment)
    summary = {"folder": str(directory), "images": len(stack.names), "rank": alignment.separation.rank}
    click.echo(json.dumps(summary))


@click.command()
@click.argument("input_path", metavar="IMAGE", type=Path)
@click.option(
    "--window",
    type=int,
    nargs=4,
    metavar="LEFT TOP WIDTH HEIGHT",
    help="A region, in pixels, that contains one planar, regular texture. Default: the full image.",
)
@click.option(
    "--motion",
    type=click.Choice(["affine", "projective"], case_sensitive=False),
    default="projective",
    show_default=True,
    help="The family of transforms.",
)
@_output_option
def rectify(
    input_path: Path, window: tuple[int, ...] | None, motion: str, output_directory: Path | None
) -> None:
    """Remove the perspective distortion of a regular texture (TILT)."""
    from lcrc_dist.data.formats.images import read_image
    from lcrc_dist.lowrank.vision import tilt
    from tracking.output.image_files import write_rectification

    with _create_output_directory(output_directory, input_path, "rectified") as directory:
        image = read_image(input_path, color=True)
        result = tilt.rectify(image, window, motion)
        write_rectification(directory, image, result)
    summary = {
        "folder": str(directory),
        "homography": result.homography.tolist(),
        "corners": result.corners.tolist(),
        "nuclear_norm_before": result.nuclear_norm_before,
        "nuclear_norm": result.nuclear_norm,
    }
    click.echo(json.dumps(summary))
