"""The modules that a port to PyTorch describes, made and called as its report says."""

import re

import tfckpt


class Ported:
    """`ported[name]` is the loaded module or parameter. `ported(name, x)` follows the notes."""

    def __init__(self, torch, source, folder, **options):
        self.torch = torch
        self.report = tfckpt.port(source, folder / "out.pt", to="torch", force=True, **options)
        state, self.modules = torch.load(folder / "out.pt"), {}
        for name, call in self.report.modules.items():
            made = eval(call, {"nn": torch.nn, "torch": torch})
            if isinstance(made, torch.Tensor):
                assert made.shape == state[name].shape
                self.modules[name] = state.pop(name)
            else:
                made.load_state_dict({k: state.pop(f"{name}.{k}") for k in made.state_dict()})
                self.modules[name] = made.eval()
        assert not state

    def __getitem__(self, name):
        return self.modules[name]

    def __call__(self, name, x):
        notes = self.notes_on(name)
        if padding := re.search(r"F\.pad\(x, \(.*?\)\)", notes):
            x = eval(padding[0], {"F": self.torch.nn.functional, "x": x})
        y = self.modules[name](x)
        crop = re.search(r"y\[.*?\]", notes)
        return eval(crop[0], {"y": y}) if crop else y

    def notes_on(self, name):
        return "\n".join(note for note in self.report.notes if repr(name) in note.split(": ")[0])

    def images(self, array):
        """With the channels first."""
        return self.torch.tensor(array).movedim(-1, 1)
