"""A cut as an ONNX file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfckpt.eager.deploy.check import Runner
from tfckpt.eager.deploy.cut import Cut
from tfckpt.eager.deploy.trials import Trial
from tfckpt.eager.models.onnx_session import OnnxSession, of_rank, translated
from tfckpt.eager.opdef.specs import Array
from tfckpt_formats.errors import CheckpointError, UnsupportedError, some_of

if TYPE_CHECKING:
    from tfckpt.eager.export.onnx.translate import Translation


def translation_of(cut: Cut, examples: Sequence[Array | None] = ()) -> Translation:
    """The cut's own examples, or else these, tell the ranks that the graph leaves open."""
    ends = cut.inputs.values()
    shown = zip(cut.inputs, ends, examples or [end.example for end in ends], strict=True)
    specs = {name: end.spec if x is None else of_rank(end.spec, x) for name, end, x in shown}
    return translated(cut.plan_of(cut.written), specs, list(cut.outputs))


class OnnxFile:
    def __init__(self, cut: Cut, path: Path, trials: Callable[[], list[Trial]]) -> None:
        self._cut, self._path, self.notes = cut, path, list[str]()
        translation = self._translation = self._translated(trials)
        self.files = [file.name for file in reversed(translation.write(path))]
        self.inner: Collection[str] = translation.tensors
        sides = {"inputs": cut.inputs, "outputs": cut.outputs}
        self.tensor_names = {side: {name: name for name in ends} for side, ends in sides.items()}
        if state := translation.state:
            self.notes.append(
                f"a call changes {some_of(each.variable.name for each in state)}. To carry that "
                f"on, feed the output {state[0].output!r} to the next call as {state[0].input!r}"
                + (", and the others alike" if state[1:] else "")
            )
        if translation.left_out:
            self.notes.append(
                f"ONNX has no checks, so {some_of(translation.left_out, 2)} is left out"
            )

    def _translated(self, trials: Callable[[], list[Trial]]) -> Translation:
        cut = self._cut
        try:
            return translation_of(cut)
        except UnsupportedError as refusal:
            open_ = [n for n, e in cut.inputs.items() if e.spec.shape is None and e.example is None]
            try:
                feeds = trials()[0].feeds if open_ else None
            except CheckpointError:
                feeds = None
            if feeds is None:
                raise refusal from None
        ranks = {name: value.ndim for name, value in zip(cut.inputs, feeds, strict=True)}
        self.notes += [
            f"the graph does not tell the rank of {name!r}. It runs with {ranks[name]}, so that is "
            "taken. An example sets another"
            for name in open_
        ]
        return translation_of(cut, feeds)

    def runner(self, inner: Sequence[str] = ()) -> Runner:
        cut, state = self._cut, self._translation.state
        session = OnnxSession.of(self._translation, inner) if inner else OnnxSession(self._path)

        def run(values: Sequence[Array]) -> list[Array]:
            feeds = dict(zip(cut.inputs, values, strict=True))
            if state:
                later = session.run([each.output for each in state], feeds)
                feeds |= zip((each.input for each in state), later, strict=True)
            return session.run([*cut.outputs, *inner], feeds)

        return run
