"""The model in a `.keras` file: `config.json`, and each `assets/FOLDER/vocabulary.txt`."""

from collections.abc import Iterable

from tfckpt_formats import limits
from tfckpt_formats.errors import some_of
from tfckpt_formats.interchange.common.zip_members import require_sound
from tfckpt_formats.keras_model import json_text
from tfckpt_formats.keras_model.archive_weights import current_spelling, folders_of, share_out
from tfckpt_formats.keras_model.configs import generation_of, object_at, parse
from tfckpt_formats.keras_model.description import KerasModel
from tfckpt_formats.keras_model.standard_layers import lacks_vocabulary
from tfckpt_formats.keras_model.tokens import from_lines
from tfckpt_formats.storage.zip import Member


def model_in_archive(members: Iterable[Member], keys: Iterable[str]) -> KerasModel | None:
    unread = {current_spelling(member.name): member for member in members}

    def content(name: str) -> bytes:
        member = unread.pop(name)
        limits.require_within(member.size, limits.MAX_HEADER_BYTES, f"the size of its {name}")
        stored = member.read(0, member.size)
        require_sound(member, name)
        return stored

    if not unread.keys() >= {"config.json", "metadata.json"}:
        return None
    version = str(json_text.decode(content("metadata.json")).get("keras_version", "3"))
    config = json_text.decode(content("config.json"))
    model = KerasModel(parse(config, generation_of(version)), "archive", version)
    share_out(model.root, keys)
    for layer, folder in folders_of(model.root):
        asset = f"assets/{folder}vocabulary.txt"
        if lacks_vocabulary(layer) and asset in unread:
            layer.settings["vocabulary"] = from_lines(layer, content(asset))
            unread.pop(f"assets/{folder}_lookup_layer/vocabulary.txt", None)  # The same again.
    model.training = object_at(config, "compile_config")
    model.unread = f"the archive's members {some_of(unread)}" if unread else ""
    return model
