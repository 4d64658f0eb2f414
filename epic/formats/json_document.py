"""JSON text to a tree of items. Lark parses it, since `json` does not say where a value is."""

from __future__ import annotations

import json

from lark import Lark, Token, UnexpectedInput

from epic.formats.document import Item, TreeBuilder
from epic.support.errors import SourceError
from epic.support.files import data_directory
from epic.support.source import Source


def parse_json(source: Source) -> Item:
    lark = Lark.open(str(data_directory("grammar") / "json.lark"), parser="lalr", lexer="basic")
    tree, parser = TreeBuilder(), lark.parse_interactive("")
    try:
        for token in lark.lex(source.text):
            parser.feed_token(token)
            if token.type in ("LBRACE", "LSQB"):
                tree.open(source.span(token))
            elif token.type in ("RBRACE", "RSQB"):
                tree.close(is_mapping=token.type == "RBRACE")
            elif token.type == "STRING" or token == "null":
                tree.add(Item(source.span(token), json.loads(token)))
            elif token.type == "LITERAL":
                tree.add(Item(source.span(token), token.value))
        parser.feed_token(Token("$END", "", start_pos=len(source.text)))
    except UnexpectedInput as error:
        raise _invalid(source, error.pos_in_stream or 0) from None
    return tree.roots[0]


def _invalid(source: Source, offset: int) -> SourceError:
    before, after = source.text[:offset], source.text[offset:]
    hint = "check the commas, quotes and backslashes here" if after else "the file ends too early"
    if after.startswith(("//", "/*", "#")):
        hint = "JSON has no comments: remove this one"
    elif after.startswith(("]", "}")) and before.rstrip().endswith(","):
        hint = "remove the comma after the last element"
    elif after.startswith(("'", "\u201c", "\u2018")):
        hint = "use straight double quotes"
    return SourceError(source.at_offset(offset), "this is not valid JSON", hint)
