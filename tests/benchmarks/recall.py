"""What recall with a model costs a message, with 100,000 entries. Their vectors are made up; the model is real."""

import math
import os
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from unittest.mock import patch

import numpy as np
import psutil
from msgspec.structs import replace

from benchmarks import MIB, Figure, sandbox, seconds_of
from benchmarks.persona import Prose
from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.memory import embedder, state, vector_file, vectors
from heartbeatd.plugins.memory.files import Folder
from heartbeatd.plugins.memory.recall import Memory
from heartbeatd.plugins.persona.briefing import Briefing
from support.agent import Agent
from support.embedding import embedders_of, model_folder

DAYS, ENTRIES_A_DAY, WIDTH = 1000, 100, 384


def fill(paths, settings):
    prose, logs = Prose(1), settings.workspace_of(paths) / "memory"
    logs.mkdir(parents=True)
    for back in range(DAYS):
        text = "".join(f"- {prose(14)}\n" for _ in range(ENTRIES_A_DAY))
        (logs / f"{date.today() - timedelta(back)}.md").write_text(text)
    Memory(paths, settings).search_with(None, "anything")
    with closing(sqlite3.connect(state.cache_file(paths))) as db:
        ids = [id for (id,) in db.execute("SELECT id FROM entries")]
    rows = vectors.as_bytes(np.random.default_rng(0).standard_normal((len(ids), WIDTH), np.float32))
    key = vectors.key_of(Path(settings.persona.embedding))
    vector_file.write(state.vector_file(paths), key, list(zip(ids, map(bytes, rows), strict=True)))


def times(paths, settings, running):
    prose = Prose(2)
    for number in range(150):
        briefing = Briefing(paths, Folder.of(paths, settings), date.today(), running)
        yield 1000 * seconds_of(partial(briefing.recall, prose((4, 12, 60)[number % 3]), {}, 5))
        if running:
            running.nudge()


def resident(made, model):
    agent, prose = Agent(made), Prose(3)
    agent.start(persona={"enabled": True, "embedding": model, "keep_logs": "2000d"})
    for _ in range(6):
        agent.ask(prose(12))
    agent.until("idle")
    size = psutil.Process(agent.process.pid).memory_info().rss / MIB
    agent.stop()
    return size


def measure():
    settings = Settings()
    settings = replace(settings, persona=replace(settings.persona, embedding=model_folder()))
    with sandbox() as made, patch.dict(os.environ, made.env, clear=True):
        fill(paths := AgentPaths("coder"), settings)
        yield Figure("recall from 100,000 entries by words, median", median(times(paths, settings, None)), "ms")
        with embedder.started(paths, settings) as running:
            yield Figure("the embedder's start", seconds_of(partial(running.catch_up, math.inf)), "s")
            warm = list(times(paths, settings, running))
            assert running.is_ready, running.trouble
            yield Figure("recall from 100,000 entries with meaning, median", median(warm), "ms", at_most=50)
            yield Figure("the same, 95th percentile", quantiles(warm, n=20)[-1], "ms")
            yield Figure("the embedder, resident", embedders_of(made.home)[0].memory_info().rss / MIB, "MiB")
        for label, model in (("without", ""), ("with", settings.persona.embedding)):
            yield Figure(f"idle daemon {label} a model, resident", resident(made, model), "MiB")
