"""The check of what `[persona] embedding` needs. It downloads nothing."""

from collections.abc import Iterator
from contextlib import suppress

from heartbeatd.base.paths import AgentPaths
from heartbeatd.config.agent import Settings
from heartbeatd.plugins.memory import embedder, model_files, state
from heartbeatd.setup.doctor.finding import Finding

_PATIENCE = 60


def of_recall(paths: AgentPaths, settings: Settings) -> Iterator[Finding]:
    if not (model := settings.persona.embedding):
        return
    alone, search = "goes by words alone", f"heartbeatctl memory search {paths.name} WORDS"
    if not model_files.is_extra_installed():
        text = f"{alone}: [persona] embedding needs the extra `recall`"
        yield Finding("warning", "recall", text, "install heartbeatd with it, by pipx or uv: see guides/install.md")
        return
    last = ""
    with suppress(OSError):
        last = state.trouble_file(paths).read_text(errors="replace")
    if not (folder := model_files.find(model)):
        text = f"{alone} until {model} is downloaded" + (last and f". At the last try, {last}")
        fix = f"`{search}` downloads it; without a network, set [persona] embedding to a folder"
        yield Finding("warning" if last else "advice", "recall", text, fix)
        return
    with embedder.started(paths, settings) as started:
        is_ready = started.wait_until_ready(_PATIENCE)
    if not is_ready:
        text = f"{alone}, without the model {model}: {started.trouble or f'it takes over {_PATIENCE} s to load'}"
        yield Finding("warning", "recall", text, f"check {folder}, or correct [persona] embedding in {paths.settings}")
    elif last:
        yield Finding("warning", "recall", f"{model} loads, but its last use ended so: {last}", f"try `{search}`")
    else:
        yield Finding("ok", "recall", f"by words and by meaning, with {model}")
