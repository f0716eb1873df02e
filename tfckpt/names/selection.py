"""Which tensors to look at, and what to call them: the options that inspecting functions share."""

from dataclasses import dataclass
from typing import NamedTuple

from tfckpt.names.globs import Globs, Names, matching, names_for
from tfckpt.names.roles import optimizer_keys_if_readable
from tfckpt.support.arguments import texts
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor


class Chosen(NamedTuple):
    tensors: list[StoredTensor]  # Sorted by the names that they now have.
    optimizer: set[str]  # The names of optimizer state.


@dataclass
class Selection:
    include: list[str]
    exclude: list[str]
    strip_optimizer: bool = False
    names: Names = "key"

    @classmethod
    def of(
        cls, glob: Globs, include: Globs, exclude: Globs, strip_optimizer: bool, names: Names
    ) -> "Selection":
        wanted = texts("glob", glob, '"*/kernel"') + texts("include", include, '"*/kernel"')
        return cls(wanted, texts("exclude", exclude, '"*/Adam*"'), strip_optimizer, names)

    def chosen(self, checkpoint: Checkpoint, *, required: bool = True) -> Chosen:
        """With `required`, each glob to include must match something."""

        def matched(globs: list[str], required: bool) -> set[str]:
            return {key for glob in globs for key in matching(checkpoint, glob, required=required)}

        tensors, optimizer = checkpoint.tensors, optimizer_keys_if_readable(checkpoint)
        keys = matched(self.include, required) if self.include else set(tensors)
        keys -= matched(self.exclude, False) | (optimizer if self.strip_optimizer else set())
        if self.names == "key":
            return Chosen([tensors[key] for key in sorted(keys)], optimizer)
        names = names_for(checkpoint, keys, self.names)
        renamed = [tensors[key].renamed(names[key]) for key in sorted(names, key=names.__getitem__)]
        return Chosen(renamed, {names[key] for key in optimizer & keys})
