"""An embedding model, laid out as on the Hugging Face hub. Only the embedder's process imports this."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers
from numpy.typing import NDArray

from heartbeatd.plugins.memory.model_files import WEIGHTS

Vectors = NDArray[np.float32]

_MOST_TOKENS = 512  # No entry is longer, and some models give no limit.
_QUERY_END = 32  # Tokens from each end of a long query.
_UNRELATED = (
    "The train leaves at six from platform two.",
    "She prefers green tea without sugar.",
    "Rotate the server's certificates before they expire.",
    "Our team won the match in extra time.",
    "The invoice was paid twice by mistake.",
    "Glaciers carved these valleys long ago.",
)


class Model:
    """Turns texts into vectors of length 1."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = _tokenizer(folder)
        self._pooling = _json(folder / "1_Pooling/config.json")
        prompts = _json(folder / "config_sentence_transformers.json").get("prompts") or {}
        self._before_query = prompts.get("query") or ""
        self._before_entry = prompts.get("document") or prompts.get("passage") or ""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The calling thread does the work, at its own priority.
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(folder / WEIGHTS, options, ["CPUExecutionProvider"])
        samples = self.of_entries(_UNRELATED)
        self.width: int = samples.shape[1]
        # The cosine of texts that have nothing in common: near 0 for some models, and 0.7 for others.
        self.baseline = float((samples @ samples.T)[np.triu_indices(len(samples), 1)].mean())
        # What all of its vectors have in common. The nearer the baseline is to 0, the more of the mean is chance.
        shared = len(samples) * max(self.baseline, 0)
        self.centre: Vectors = samples.mean(axis=0) * shared / (shared + 1 - self.baseline)

    def of_query(self, text: str) -> Vectors:
        """Its time grows with the tokens, and a message waits for it."""
        ids = self._tokens(self._before_query + text)
        return self._embed(ids if len(ids) <= 2 * _QUERY_END else ids[:_QUERY_END] + ids[-_QUERY_END:])

    def of_entries(self, texts: Sequence[str]) -> Vectors:
        """One at a time: on a CPU, padding costs what batches save."""
        return np.stack([self._embed(self._tokens(self._before_entry + text)) for text in texts])

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids) or [0]

    def _embed(self, tokens: list[int]) -> Vectors:
        ids = np.array([tokens], np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size)[None],
        }
        inputs = {each.name: known[each.name] for each in self._session.get_inputs()}
        output = self._session.run(None, inputs)[0][0]
        vector = self._pool(output) if output.ndim == 2 else output
        return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-9), np.float32)

    def _pool(self, tokens: Vectors) -> Any:
        def is_set(flag: str, mode: str) -> bool:
            return bool(self._pooling.get(f"pooling_mode_{flag}") or self._pooling.get("pooling_mode") == mode)

        if is_set("cls_token", "cls"):
            return tokens[0]
        if is_set("lasttoken", "lasttoken"):
            return tokens[-1]
        return tokens.max(axis=0) if is_set("max_tokens", "max") else tokens.mean(axis=0)


def _tokenizer(folder: Path) -> Any:
    """Its limits are set in its JSON, which all versions of `tokenizers` read alike."""
    longest = (
        _json(folder / "sentence_bert_config.json").get("max_seq_length")
        or _json(folder / "tokenizer_config.json").get("model_max_length")
        or _MOST_TOKENS
    )
    cut = {"direction": "Right", "max_length": int(min(longest, _MOST_TOKENS)), "strategy": "LongestFirst", "stride": 0}
    described = _json(folder / "tokenizer.json") | {"padding": None, "truncation": cut}
    tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(described))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
