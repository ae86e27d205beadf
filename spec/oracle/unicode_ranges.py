"""Writes the ranges in which the Unicode tables of `tokenizers` differ from utf8proc's and PCRE2's.

Run it from the top folder with a Python whose Unicode is no newer than that of the oldest PCRE2 supported
(3.11 and 10.42 both have Unicode 14), then run clang-format on the header.
"""

import ctypes
import ctypes.util
import textwrap
import unicodedata
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

utf8proc = ctypes.CDLL(ctypes.util.find_library("utf8proc"))
utf8proc.utf8proc_category_string.restype = utf8proc.utf8proc_NFKD.restype = ctypes.c_char_p
CODES = [*range(0x80, 0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE1000)]
LAST_MARK = "\u0345"  # every other combining mark sorts before it


def ranges(wanted, forbidden):
    """The fewest ranges that hold every wanted code and no forbidden one."""
    found, extensible = [], False
    for code in CODES:
        if wanted(code):
            if not extensible:
                found.append([code, code])
            found[-1][1], extensible = code, True
        elif extensible and forbidden(code):
            extensible = False
    return found


def category(code):
    return utf8proc.utf8proc_category_string(code).decode()


def unknown_to_bert():
    cleaner = normalizers.BertNormalizer(True, False, True, False)
    splitter = pre_tokenizers.BertPreTokenizer()

    def special(code):
        return category(code) in ("Cc", "Cf", "Co", "Mn") or category(code)[0] == "P"

    def known(code):
        if category(code)[0] == "P":
            return len(splitter.pre_tokenize_str(f"a{chr(code)}a")) == 3
        return cleaner.normalize_str(chr(code)) == ""

    return ranges(lambda code: special(code) and not known(code), special)


def unknown_to_normal_forms():
    nfkd, stripper = normalizers.NFKD(), normalizers.StripAccents()

    def ours(code):
        return utf8proc.utf8proc_NFKD((LAST_MARK + chr(code)).encode()).decode(), category(code)[0] == "M"

    def theirs(code):
        return nfkd.normalize_str(LAST_MARK + chr(code)), stripper.normalize_str(chr(code)) == ""

    def inert(code):
        return LAST_MARK + chr(code), False

    return ranges(lambda code: theirs(code) == inert(code) != ours(code), lambda code: ours(code) != inert(code))


def newer_than_pcre2(name):
    remover = normalizers.Replace(Regex(rf"\p{{{name}}}"), "")
    found = ranges(
        lambda code: not unicodedata.category(chr(code)).startswith(name) and not remover.normalize_str(chr(code)),
        lambda code: True,
    )
    return " ".join(f"{first:x}-{last:x}" for first, last in found)


def c_table(name, comment, table):
    items = ", ".join(f"{{{first:#x}, {last:#x}}}" for first, last in table)
    return f"/* {comment} */\nstatic const int32_t {name}[][2] = {{{items}}};\n\n"


NOTICE = "Written by spec/oracle/unicode_ranges.py."
Path("src/text/unicode_ranges.h").write_text(
    f"/* {NOTICE} */\n#ifndef LT_TEXT_UNICODE_RANGES_H\n#define LT_TEXT_UNICODE_RANGES_H\n\n#include <stdint.h>\n\n"
    + c_table("after_unicode_8", "Their punctuation, marks and controls are later than Unicode 8.", unknown_to_bert())
    + c_table("after_unicode_9", "Their marks and decompositions are later than Unicode 9.", unknown_to_normal_forms())
    + "#endif\n"
)
Path("lua/lunatensor/text/tokenizer/unicode_ranges.lua").write_text(
    f"--- The letters, marks and numbers that `tokenizers` knows and PCRE2 10.42 does not.\n--- {NOTICE}\n\nreturn {{\n"
    + "".join(f"  {name} = [[\n{textwrap.fill(newer_than_pcre2(name), 116)}]],\n" for name in ["L", "M", "N", "Nd"])
    + "}\n"
)
