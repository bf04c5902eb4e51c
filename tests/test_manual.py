"""The manual: its keys, names and links agree with the code, and its commands and code run."""

import inspect
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from itertools import groupby
from pathlib import Path

import jsonschema
import pytest
from typer.testing import CliRunner

import fmpipe
from fmpipe.cli.app import app
from fmpipe.job import Job
from fmpipe.models.catalog import MODELS
from tests import job_schema
from tests.store_release import JOBS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def test_the_page_of_the_job_file_has_every_key_and_no_other():
    documented, sections = job_schema.documented(), job_schema.sections(job_schema.build())
    for name, section in sections.items():
        keys = set(section["properties"]) - (set(documented) if not name else set(MODELS) if name == "model" else set())
        shared = set(documented["events"]) if name in ("related", "population", "target", "treatment") else set()
        shared |= set(documented["related"]) if name == "population" else set()
        assert (name, keys - shared - set(documented[name]), set(documented[name]) - keys) == (name, set(), set())
    assert {*Job.model_fields, "env"} - {"name"} == set(documented) - {""}


def test_the_schema_is_up_to_date_and_accepts_jobs_and_refuses_mistakes():
    schema = json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    assert schema == job_schema.build(), "Run `python -m tests.job_schema`."
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    files = [*ROOT.glob("examples/*.toml"), *ROOT.glob("benchmarks/jobs/*.toml"), *ROOT.glob("fmpipe/demo/*.toml")]
    texts = [file.read_text() for file in files] + [f'name = "a"{text}' for text in JOBS.values()]
    for text in texts:
        validator.validate(job := json.loads(json.dumps(tomllib.loads(text), default=str)))  # as an editor passes dates
    assert validator.is_valid(job | {"rules": {"a": "price", "b": {"value": "count(*)", "over": "3 days"}}})
    wrong = {"train": {"epoch": 1}, "model": {"lr": {"lstm_size": 1}}, "target": {"kind": "bool"}, "name": 1}
    assert [key for key, value in wrong.items() if validator.is_valid(job | {key: value})] == []


def test_the_python_page_has_every_public_name_with_its_arguments():
    page, model = (ROOT / "docs/python.md").read_text(), fmpipe.FittedModel
    members = {name: getattr(fmpipe, name) for name in fmpipe.__all__}
    members |= {name: member for name, member in vars(model).items() if not name.startswith("_")}
    for name, member in members.items():
        if not inspect.isfunction(member):
            assert re.search(rf"`(fmpipe\.)?{name}`", page)
            continue
        parameters = [each for each in inspect.signature(member).parameters.values() if each.name != "self"]
        bare = inspect.Signature([each.replace(default=each.empty, annotation=each.empty) for each in parameters])
        assert f"`{name}{bare}`" in page


def test_the_page_of_commands_has_every_command():
    shown = re.findall(r"^  ([a-z]+)  ", CliRunner().invoke(app, ["--help"]).stdout, re.MULTILINE)
    table = (ROOT / "docs/commands.md").read_text().partition("## Scores")[0]
    assert set(shown) == set(re.findall(r"^\| `([a-z]+)[ `]", table, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], path


def test_the_recipes_quote_the_examples():
    examples = [file.read_text() for file in ROOT.glob("examples/*.toml")]
    quoted = [text for language, text in blocks("docs/recipes.md") if language == "toml"]
    assert quoted
    for text in quoted:
        assert any(text in example for example in examples), text


def shell(command, folder):
    """Run a line as a reader would. `fmpipe serve` is stopped once it serves."""
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options = {"shell": True, "cwd": folder, "env": variables, "text": True, "stdout": subprocess.PIPE}
    if not command.startswith("fmpipe serve"):
        return subprocess.run(command, check=True, stderr=subprocess.STDOUT, **options).stdout
    with subprocess.Popen(f"exec {command}", **options) as serve:
        printed = ""
        while "Serving" not in printed and (line := serve.stdout.readline()):
            printed += line
        serve.terminate()
        return printed


def follow(page, folder):
    """Do what the page says, but install nothing. What it shows as printed must be, apart from digits and spacing."""

    def shape(text):
        return re.sub(r"\d[\d,.]*", "0", " ".join(text.split()))

    printed, steps = "", []
    for language, run in groupby(blocks(page), key=lambda block: block[0]):
        texts = [text for _, text in run]
        steps += [(language, text) for text in (["".join(texts)] if language == "python" else texts)]
    for language, text in steps:
        if language == "sh":
            commands = [line for line in text.splitlines() if not re.match(r"python3? -m venv|source |pip |cd ", line)]
            printed = "".join(shell(command, folder) for command in commands)
        elif language == "python":
            (folder / "page.py").write_text(text)
            printed = shell("python page.py", folder)
        elif language == "toml" and (name := re.match(r"# (Add to )?(\w+\.toml)\n", text)):
            with (folder / name[2]).open("a" if name[1] else "w") as file:
                file.write(text)
        elif language == "text":
            for line in text.splitlines():
                assert shape(line.removesuffix("...")) in shape(printed), printed


@pytest.mark.drill
def test_the_tutorial_runs_word_for_word(tmp_path):
    follow("docs/tutorial.md", tmp_path)
    assert (tmp_path / "bi.duckdb").exists()


@pytest.mark.drill
@pytest.mark.parametrize("page", ["recipes", "python"])
def test_a_page_on_the_examples_runs_word_for_word(page, tmp_path):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    runpy.run_path(str(folder / "make_data.py"), run_name="__main__")
    follow(f"docs/{page}.md", folder)
    assert list(folder.glob("workspace/scores/*/*/scores.parquet"))
