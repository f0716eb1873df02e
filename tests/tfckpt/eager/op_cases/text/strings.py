import numpy as np

from support.op_table import case, complexes, f32, floats, i32, i64, ints, refused, strings

TEXT = strings(["Hello,  big World! ", "", " été\tΣΩΣ\v", "a,,b;c,", b"\xffA\0"])
GRID = strings([["a", "bc", ""], ["déf", "g", "hi"]])
WORDS = strings(["a", "b", "c", "d", "e"])
NUMBERS = f32([1.5, 1e10, 0.1, np.nan, -np.inf, -3, 1.2345678e-7])
MALFORMED = strings([b"a\xe2\x82b\xff\x01\x7f\xf0\x80", "", "é€😀"])
PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'


def ngrams(widths, pad_width, preserve):
    return case(
        "StringNGrams",
        WORDS,
        i64([0, 4, 4, 5]),
        separator="|",
        ngram_widths=widths,
        left_pad="<",
        right_pad=">",
        pad_width=pad_width,
        preserve_short_sequences=preserve,
    )


def as_string(values, **attrs):
    return case("AsString", values, **attrs).but(gradient=False)


CASES = [
    *(case("StringLength", TEXT, unit=unit) for unit in ("BYTE", "UTF8_CHAR")),
    case("StringStrip", TEXT),
    case("StringStrip", " scalar "),
    *(
        case(op, TEXT[:4], encoding=e)
        for op in ("StringLower", "StringUpper")
        for e in ("", "utf-8")
    ),
    case("Substr", GRID, 0, 2),
    case("Substr", "scalar", -3, -1),
    case("Substr", strings(["déf", "€uro"]), i64([1, -4]), i64([1, 2]), unit="UTF8_CHAR"),
    case("Substr", GRID, [0, 1, 0], [1, 5, 0]),
    refused("Substr", GRID, 1, 1),
    case("StringJoin", [GRID, strings("x"), GRID], separator="--"),
    case("StringJoin", [strings("a"), strings("b")]),
    refused("StringJoin", [GRID, strings(["a", "b", "c"])]),
    *(case("ReduceJoin", GRID, i32(axes), separator="-") for axes in (0, [-1], [0, 1], [1, 0], [])),
    case("ReduceJoin", GRID, 1, keep_dims=True),
    case("ReduceJoin", GRID, [0, 1], keep_dims=True),
    case("ReduceJoin", GRID[:, :0], 1),
    case("UnsortedSegmentJoin", WORDS, [2, 0, 2, 0, 2], 4, separator=" "),
    case("UnsortedSegmentJoin", GRID, [1, 1], 2, separator=":"),
    *(
        case("StringSplit", TEXT, marks, skip_empty=skip)
        for marks in (" ", ",;", "")
        for skip in (True, False)
    ),
    *(case("StringSplitV2", TEXT, sep, maxsplit=n) for sep in ("", ",", ",,") for n in (-1, 0, 1)),
    case("StringSplitV2", TEXT[:0], ""),
    ngrams([1, 2, 3], 0, False),
    ngrams([3, 2], -1, False),
    ngrams([3], 1, False),
    ngrams([4], 0, True),
    ngrams([5], 1, True),
    *(
        case("StaticRegexReplace", TEXT, pattern=pattern, rewrite=rewrite)
        for pattern, rewrite in [
            (PUNCTUATION, ""),
            ("l*", "-"),
            ("", "|"),
            (r"(l)|(o)", r"[\2\0\\]"),
            (r"\b|$", "|"),
            (r"^.", "x"),
            (r"[[:punct:]]|\p{Greek}+|\s", "_"),
            ("(?i)É", "e"),
        ]
    ),
    case("RegexReplace", TEXT, ",", ";", replace_global=False),
    case("StaticRegexFullMatch", TEXT, pattern=r"\PL.*|"),
    case("RegexFullMatch", strings(["a" * 200, "aab"]), "(a+)+b"),
    refused("RegexFullMatch", TEXT, "(?=a)"),
    as_string(NUMBERS),
    as_string(NUMBERS, shortest=True),
    as_string(NUMBERS, scientific=True, precision=3),
    as_string(NUMBERS, precision=2, width=8, fill="0"),
    as_string(NUMBERS, width=12, fill="-"),
    as_string(complexes(2), precision=2),
    as_string(i64([[-(2**63), 7]]), width=4, fill="0"),
    as_string(np.array([True, False])),
    as_string(GRID, width=3),
    refused("AsString", i32([1]), precision=2),
    case("StringToNumber", strings([" 1 ", "+1.", "1e3", "-inf", "nan", "0x1p3", "1e999"])),
    case("StringToNumber", strings([["-2147483648", " 07"]]), out_type="int32"),
    *(refused("StringToNumber", text) for text in ("", "1_0", "1f")),
    *(refused("StringToNumber", text, out_type="int32") for text in ("2147483648", "1.0")),
    case("StringFormat", [ints(2, 10), strings("a"), WORDS], template="%s, %s and %s."),
    case("StringFormat", [ints(7, 1, 2), np.array(True)], template="{}{}", placeholder="{}"),
    case("StringFormat", [floats(9)], summarize=-1).but(gradient=False),
    *(
        case(op, MALFORMED, input_encoding="UTF-8", **attrs)
        for op in ("UnicodeDecode", "UnicodeDecodeWithOffsets")
        for attrs in ({}, {"errors": "ignore"}, {"replace_control_characters": True})
    ),
    case(
        "UnicodeDecode", strings([b"\0a\xd8=\xde\0"]), input_encoding="UTF-16-BE", Tsplits="int32"
    ),
    refused("UnicodeDecode", MALFORMED, input_encoding="UTF-8", errors="strict"),
    *(
        case("UnicodeEncode", [97, 0xD800, 0x1F600, -1], i64([0, 1, 1, 4]), output_encoding=name)
        for name in ("UTF-8", "UTF-16-BE", "UTF-32-BE")
    ),
    case("UnicodeTranscode", MALFORMED, input_encoding="utf8", output_encoding="UTF-8"),
    case("UnicodeTranscode", b"\xe9t\xe9", input_encoding="ISO-8859-1", output_encoding="UTF-8"),
]
