"""The tokenizer's files, made of the vocabulary that lies beside a checkpoint."""

import re
from typing import Any

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.text_files import encode_json, encode_lines, read_json_object, read_lines
from tfckpt.porting.to_transformers.config import Config
from tfckpt_formats.encoding import wire
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.limits import MAX_HEADER_BYTES
from tfckpt_formats.storage import Location

_CAPITALISED_WORD = re.compile(r"^(?![\[<]).*[A-Z]", re.MULTILINE)  # Not [CLS] or <S>.
_T5_SENTINELS, _T5_ROW_MULTIPLE = 100, 128


def word_pieces(config: Config) -> Location | None:
    return config.beside("vocab.txt") or config.only_beside("*vocab*.txt")


def sentence_pieces(config: Config) -> Location | None:
    return config.beside("spiece.model", "sentencepiece.model") or config.only_beside("*.model")


def add_word_pieces(plan: Plan, config: Config, rows: int, length: int) -> None:
    file = word_pieces(config)
    if file is None:
        _note_absent(plan, "vocab.txt")
        return
    tokens = read_lines(file)
    if "[UNK]" not in tokens:
        raise InvalidArgumentError(f"{file}: this is no vocabulary of BERT's, as it has no [UNK].")
    _require_fit(plan, file, len(tokens), rows)
    plan.files["vocab.txt"] = encode_lines(tokens)
    lowers = _lowers_case(plan, config, file, tokens)
    _add_settings(plan, "BertTokenizer", do_lower_case=lowers, model_max_length=length)


def add_byte_pairs(plan: Plan, config: Config, rows: int, length: int) -> dict[str, Any] | None:
    """Add GPT-2's files if they are there, and return each token's id."""
    words = config.beside("encoder.json", "vocab.json")
    merges = config.beside("vocab.bpe", "merges.txt")
    if words is None or merges is None:
        _note_absent(plan, "vocab.bpe" if words else "encoder.json")
        return None
    ids = read_json_object(words)
    _require_fit(plan, words, len(ids), rows)
    plan.files["vocab.json"] = encode_json(ids)
    plan.files["merges.txt"] = encode_lines(list(filter(None, read_lines(merges))))
    _add_settings(plan, "GPT2Tokenizer", model_max_length=length)
    return ids


def add_albert_pieces(plan: Plan, config: Config, rows: int, length: int) -> None:
    file = sentence_pieces(config)
    if file is None and word_pieces(config):  # As the Chinese models have.
        add_word_pieces(plan, config, rows, length)
    elif file is None:
        _note_absent(plan, "30k-clean.model")
    else:
        pieces = _add_sentence_pieces(plan, file)
        _require_fit(plan, file, len(pieces), rows)
        lowers = _lowers_case(plan, config, file, pieces)
        _add_settings(plan, "AlbertTokenizer", do_lower_case=lowers, model_max_length=length)


def add_t5_pieces(plan: Plan, config: Config, rows: int) -> None:
    file = sentence_pieces(config)
    if file is None:
        _note_absent(plan, "sentencepiece.model")
        plan.note("English T5 models use gs://t5-data/vocabs/cc_all.32000/sentencepiece.model.")
        return
    pieces = _add_sentence_pieces(plan, file)
    # The tokens that stand for masked spans follow the pieces, unless they are among them.
    has_room = len(pieces) + _T5_SENTINELS <= rows
    extra = _T5_SENTINELS if has_room and not any("<extra_id_0>" in p for p in pieces) else 0
    _require_fit(plan, file, len(pieces) + extra, rows, spare=_T5_ROW_MULTIPLE - 1)
    _add_settings(plan, "T5Tokenizer", extra_ids=extra)


def _add_sentence_pieces(plan: Plan, file: Location) -> list[str]:
    """Add a SentencePiece model, {1 piece*{1 text}, ...}, and return its pieces."""
    content = file.read_bytes(MAX_HEADER_BYTES)
    try:
        messages = [piece for number, _, piece in wire.fields(memoryview(content)) if number == 1]
        pieces = [bytes(wire.submessage(piece, 1) or b"").decode() for piece in messages]
    except (MalformedError, UnicodeDecodeError):
        pieces = []
    if not pieces or not all(pieces):
        raise InvalidArgumentError(
            f"{file}: this is no SentencePiece model, or it is damaged. "
            "Put this model's own there, or move this one away."
        )
    plan.files["spiece.model"] = content
    plan.note("To load the tokenizer, transformers needs the packages sentencepiece and protobuf.")
    return pieces


def _lowers_case(plan: Plan, config: Config, file: Location, tokens: list[str]) -> bool:
    lowers = config.get("do_lower_case", bool)
    if lowers is None and (stored := config.beside("tokenizer_config.json")):
        lowers = read_json_object(stored).get("do_lower_case")
    if not isinstance(lowers, bool):
        lowers = not _CAPITALISED_WORD.search("\n".join(tokens))
        plan.note(
            f"{file.name} has {'no ' if lowers else ''}words with capitals, so the tokenizer "
            f"{'lower-cases text' if lowers else 'keeps case'}. "
            f"If that is wrong, add {spelling.setting('do_lower_case', str(not lowers))}."
        )
    return lowers


def _require_fit(plan: Plan, file: Location, tokens: int, rows: int, spare: int = 0) -> None:
    if tokens > rows:
        raise InvalidArgumentError(
            f"{file}: it has {tokens:,} tokens, but the checkpoint has embeddings for {rows:,}. "
            "Put this model's own vocabulary there, or move this one away."
        )
    if tokens + spare < rows:
        plan.note(f"{file} has {tokens:,} tokens for {rows:,} embeddings. Check that it is right.")


def _note_absent(plan: Plan, name: str) -> None:
    plan.note(f"No {name} lies beside the checkpoint or its config, so there is no tokenizer.")


def _add_settings(plan: Plan, tokenizer: str, **settings: object) -> None:
    plan.files["tokenizer_config.json"] = encode_json({"tokenizer_class": tokenizer, **settings})
