"""The tokens of a vocabulary, as a config spells them: text, or whole numbers."""

from typing import Any

from tfckpt_formats.keras_model.description import KerasLayer


def from_lines(layer: KerasLayer, content: bytes) -> list[Any]:
    lines = content.replace(b"\r\n", b"\n").removesuffix(b"\n").split(b"\n")
    if layer.class_name != "IntegerLookup":
        return decoded(layer, lines)
    try:
        return [int(line) for line in lines]
    except ValueError:
        raise layer.corrupt("has a vocabulary that is not of whole numbers") from None


def decoded(layer: KerasLayer, tokens: list[Any]) -> list[Any]:
    try:
        return [token.decode() if isinstance(token, bytes) else token for token in tokens]
    except UnicodeDecodeError as error:
        raise layer.corrupt(f"has the token {error.object!r:.60}, which is not UTF-8") from None
