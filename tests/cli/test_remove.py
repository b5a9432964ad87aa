from heartbeatd import cli
from heartbeatd.base.paths import AgentPaths
from heartbeatd.claude.home import id_prefix


def test_a_later_purge_finds_the_transcripts_where_the_removed_settings_put_them(home):
    paths, folder = AgentPaths("coder"), home / "elsewhere"
    paths.settings.parent.mkdir(parents=True, exist_ok=True)
    paths.settings.write_text(f'[claude.env]\nCLAUDE_CONFIG_DIR = "{folder}"\n')
    transcript = folder / f"projects/app/{id_prefix(paths.key)}0.jsonl"
    transcript.parent.mkdir(parents=True)
    transcript.touch()
    cli._run(["remove", "coder"])
    assert transcript.exists()
    cli._run(["remove", "coder", "--purge"])
    assert not transcript.exists()
