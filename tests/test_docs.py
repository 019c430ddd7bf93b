"""The code blocks of the README and the docs run, in order, in an empty directory for each page.

A comment before a block makes it a file (`<!-- file: NAME -->`) or says why it cannot run here
(`<!-- not run: REASON -->`).
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (file|not run): ([^\n]+) -->\n)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PARSERS = {"toml": tomllib.loads, "yaml": yaml.safe_load, "json": yaml.safe_load, "text": str}


def convert_page_to_program(page):
    """Return one program that runs the page's blocks in order."""
    program = ["import pathlib as _pathlib, subprocess as _subprocess"]
    for directive, name, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if directive == "file":
            program.append(f"_pathlib.Path({name!r}).write_text({code!r}, encoding='utf-8')")
        elif language in PARSERS:
            PARSERS[language](code)
        elif not directive:
            shell = f"_subprocess.run(['bash', '-euo', 'pipefail', '-c', {code!r}], check=True)"
            program.append({"python": code, "sh": shell}[language])
    return "\n".join(program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process = subprocess.run(
        [sys.executable, "-c", convert_page_to_program(page)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
