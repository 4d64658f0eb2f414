"""Our JSON reader against the standard library's."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from epic.formats.json_document import parse_json
from epic.support.errors import SourceError
from epic.support.source import Source

PIECES = [*'[]{},:"\\ \n\t-.e01a', '"k"', '"\\u00e9\\ud83d\\ude00\\/"', "null", "true", "NaN", "-Infinity", "1.5E+3"]


def plain(item):
    if isinstance(item.value, dict):
        return {name: plain(value) for name, (_, value) in item.value.items()}
    if isinstance(item.value, list):
        return list(map(plain, item.value))
    is_bare_true = item.value == "true" and item.span.width == len("true")
    return True if is_bare_true else item.value


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
@example('{"k": [1.5E+3, "\\u00e9\\ud83d\\ude00\\/", {}, [], null, NaN]}\n')
@example("[1")
@example("[[]")
@example('{"k": {}')
@example("[] []")
def test_it_takes_what_json_takes(text):
    try:
        expected = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    except ValueError:
        with pytest.raises(SourceError, match="not valid JSON"):
            parse_json(Source("f.json", text))
    else:
        assert plain(parse_json(Source("f.json", text))) == expected
