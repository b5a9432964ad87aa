"""How much of the evidence for a question a search finds: `make bench-recall DATA=PATH [MODEL=NAME]`.

The data is LoCoMo, by Maharana, Lee, Tulyakov, Bansal, Barbieri and Fang (ACL 2024), under CC BY-NC 4.0. None of it is
in this project. PATH is JSON, gzipped or not:

    {NAME: {"turns": [{"id", "date", "text"}], "questions": [{"text", "evidence": [ID]}]}}
"""

import gzip
import json
import math
import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from statistics import mean

from msgspec.structs import replace

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.memory import embedder, model_files
from heartbeatd.plugins.memory.recall import Memory


def write_logs(workspace, turns):
    """Each turn is a bullet in its day's log. Returns the ids by file and line."""
    (workspace / "memory").mkdir(parents=True, exist_ok=True)
    logs, ids = {}, {}
    for turn in turns:
        lines = logs.setdefault(name := f"memory/{turn['date']}.md", [])
        lines.append(f"- {' '.join(turn['text'].split())}\n")
        ids[name, len(lines)] = turn["id"]
    for name, lines in logs.items():
        (workspace / name).write_text("".join(lines))
    return ids


def score(name, conversation, model):
    """For each question, the shares of its evidence in the best 5 and 10, and of its days in the best 5 days."""
    paths, settings = AgentPaths(f"talk-{name}"), Settings()
    settings = replace(settings, persona=replace(settings.persona, embedding=model))
    ids = write_logs(settings.workspace_of(paths), conversation["turns"])
    day_of = {turn["id"]: turn["date"] for turn in conversation["turns"]}
    memory = Memory(paths, settings)
    # The same calls as `memory search` makes, but the model is loaded only once.
    with embedder.started(paths, settings) if model else nullcontext() as running:
        for question in conversation["questions"]:
            best, many = (memory.search_with(running, question["text"], limit, math.inf) for limit in (10, 100))
            assert not best.warning, best.warning
            found, evidence = [ids[hit.file, hit.line] for hit in best.hits], set(question["evidence"])
            days = list(dict.fromkeys(hit.date for hit in many.hits))[:5]
            yield (
                *(mean(id in found[:most] for id in evidence) for most in (5, 10)),
                mean(day in days for day in {day_of.get(id) for id in evidence}),
            )


def main(path, model=model_files.DEFAULT):
    data = Path(path).read_bytes()
    conversations = json.loads(gzip.decompress(data) if path.endswith(".gz") else data)
    folder = str(model_files.fetch(model))
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ["HOME"] = home
        for label, each in (("words alone", ""), ("words and meaning", folder)):
            rows = [row for name, talk in conversations.items() for row in score(name, talk, each)]
            figures = "at 5 {:.3f}, at 10 {:.3f}, sessions at 5 {:.3f}".format(*map(mean, zip(*rows, strict=True)))
            print(f"{label}, {len(rows)} questions: {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
