"""The manual says what the code does, and its examples work."""

import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from heartbeatd.config.agent import Settings
from heartbeatd.config.files import load_layers
from heartbeatd.config.gateway import GatewaySettings
from heartbeatd.evaluation import cases
from heartbeatd.testing import Call, Say, steps
from support.agent import Agent

generate = runpy.run_path(str(Path(__file__).with_name("generate.py")))
PROJECT, PAGES = generate["PROJECT"], generate["pages"]()
README = PROJECT / "README.md"


def examples(page, language):
    return [text for _, text in re.findall(rf"(?ms)^( *)```{language}\n(.*?)^\1```", page.read_text())]


def check_settings(text, tmp_path):
    (path := tmp_path / "example.toml").write_text(text)
    if "[[cases]]" in text:
        return cases.from_file(path)
    is_gateway = tomllib.loads(text).keys() & set(GatewaySettings.__struct_fields__)
    return load_layers(GatewaySettings if is_gateway else Settings, [path])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_its_links_lead_somewhere_and_its_settings_load(page, tmp_path):
    assert generate["regenerated"](page) == page.read_text(), "run `make docs`"
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text(errors="replace"))
        assert anchor in ["", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)]
    for text in examples(page, "toml"):
        check_settings(text, tmp_path)
    assert page == README or f"({page.relative_to(PROJECT)})" in README.read_text()


@pytest.mark.parametrize("template", sorted(PROJECT.glob("etc/*.toml")), ids=lambda path: path.name)
def test_a_template_loads_with_every_example_switched_on(template, tmp_path):
    text = re.sub(r"(?m)^# (?=\[+[\w.]+\]|[\w\"-]+ = )", "", template.read_text())
    assert check_settings(text, tmp_path) and tomllib.loads(text)


def test_the_python_examples_run(sandbox, agent):
    agent.start()
    for text in examples(PROJECT / "docs/reference/python.md", "python"):
        subprocess.run([sys.executable, "-c", text], env=sandbox.env, cwd=sandbox.home, check=True, timeout=90)
    assert agent.texts() == ["echo: hello"]


def test_the_example_plugin_adds_a_section_and_hears_a_runs_events(sandbox, agent, model):
    (example,) = examples(PROJECT / "docs/architecture.md", "python")
    (file := sandbox.root / "load.py").write_text(example)
    model.script = steps(Call("Bash", {"command": "ls"}), Call("Read", {"file_path": "HEARTBEAT.md"}), Say("done"))
    agent.configure()
    sandbox.spawn(agent.name, [sys.executable, file])
    assert agent.ask("look")["content"] == "done"
    assert re.search(r"# This host\s+(\d+\s+)*Its load is \d", model.turns[0].text)
    assert agent.texts("notice") == ["look used Bash, Read."]


def test_the_readmes_commands_run_an_agent(rig):
    """The rig has installed the wheel. `make test-packages` covers pipx itself."""
    *blocks, make = examples(README, "sh")
    first_steps = "".join(blocks)
    assert first_steps.startswith("pipx install ")
    output = rig.run("bash", "-e", input=first_steps.partition("\n")[2]).stdout
    assert Agent(rig).texts() == ["echo: what is 2+2", "echo: write a haiku to haiku.txt"]
    assert "echo: write a haiku to haiku.txt" in output and " is ready" in output
    targets = re.findall(r"(?m)^make ([\w-]+)", make)
    assert targets == ["try", "try-web", "test"]
    subprocess.run(["make", "--dry-run", *targets], cwd=PROJECT, check=True, capture_output=True)
