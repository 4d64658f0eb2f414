import pytest

import epic
from epic.ir.printer import format_plan
from epic.support.errors import SourceError
from tests.support.common import EXAMPLES, GOLDEN, compile_text

GROUP = "group g = 4 ranks\n"
SUM = "collective c = allreduce(sum) of int32[8] over g\n"

MISTAKES = [
    (GROUP + "collective c = alreduce(sum) of int32[8] over g", 2, 16, "did you mean 'allreduce'?"),
    (GROUP + "collective c = allreduce(summ) of int32[8] over g", 2, 26, "did you mean 'sum'?"),
    (GROUP + "collective c = allreduce(sum) of flaot32[8] over g", 2, 34, "did you mean 'float32'?"),
    (GROUP + "collective c = allreduce(sum) of int32[8] over gg", 2, 48, "did you mean 'g'?"),
    (GROUP + "collective c = allreduce(sum) of int32[8] ovr g", 2, 43, "did you mean 'over'?"),
    (GROUP + "collective c = allreduce(sum) of int32[8] over", 2, 47, "add a name"),
    (GROUP + "collective c = allreduce of int32[8] over g", 2, 16, "write allreduce(sum)"),
    (GROUP + "collective c = allreduce(xor) of float32[8] over g", 2, 26, "use an integer type"),
    (GROUP + "collective c = reduce(sum) of int32[8] over g to 4", 2, 50, "ranks are 0 to 3"),
    (GROUP + "collective c = broadcast of int32[8] over g to 1", 2, 45, "write 'from 1'"),
    (GROUP + "collective c = reduce_scatter(sum) of int32[9] over g", 2, 45, "the next length that can is 12"),
    (GROUP + "collective c = allreduce(sum) of int32[-1] over g", 2, 40, "negative"),
    (GROUP + SUM + SUM, 3, 12, "rename one of them"),
    (GROUP, 1, 1, "add a line such as"),
    ("group g = host[*]\n" + SUM, 1, 11, "write 'N ranks'"),
    ("group g = a, gpu-1\n" + SUM, 1, 14, 'put it in quotes: "gpu-1"'),
    ("group g = gpu-[01-04].a\n" + SUM, 1, 11, 'put it in quotes: "gpu-[01-04].a"'),
    ("fabric f { switch s link a--leaf-b }\n" + GROUP + SUM, 1, 29, 'put it in quotes: "leaf-b"'),
    ("fabric f { switch s host gpu-1 }\n" + GROUP + SUM, 1, 26, "only letters, digits and '_'"),
    ("group my-job = 4 ranks\n" + SUM, 1, 7, "only letters, digits and '_'"),
    ("group g = 0 ranks\n" + SUM, 1, 11, "from 1 to 4096"),
    ("group g = 4 ranks { window = 3 }\n" + SUM, 1, 30, "a power of two"),
    ("group g = 4 ranks { windw = 4 }\n" + SUM, 1, 21, "did you mean 'window'?"),
    ("fabric f { switch s host h[2] link h[*] -- t }\n" + GROUP + SUM, 1, 44, "choose from"),
    ("fabric f { switch s host h[2] link h[0] -- s }\n" + GROUP + SUM, 1, 26, "link it to a switch"),
    ("fabric f { switch s host h[2] link h[*] -- s }\n" + GROUP + SUM, 2, 11, "use fewer ranks"),
    ("fabric f { switch s host h[4] link h[*] -- s { rate = 1GBps } }\n" + GROUP + SUM, 1, 55, "bytes or bits"),
    ("fabric f { switch s host h[10000000000] }\n" + GROUP + SUM, 1, 28, "a smaller fabric"),
    ("fabric f { switch s[2] host h[4] link h[0] -- s[0] link h[1:] -- s[1] }\n" + GROUP + SUM, 2, 7, "link their"),
]


@pytest.mark.parametrize(("text", "line", "column", "hint"), MISTAKES)
def test_a_mistake_is_located_and_answered(text, line, column, hint):
    with pytest.raises(SourceError) as caught:
        compile_text(text)
    heading, quoted, caret, *_, last = str(caught.value).split("\n")
    assert heading.startswith(f"test.epic:{line}:{column}: error: ")
    assert quoted[4:] == text.split("\n")[line - 1]
    assert caret.index("^") - 4 == column - 1
    assert last.startswith("help: ") and hint in last


@pytest.mark.parametrize("spec", sorted((GOLDEN / "ir").glob("*.epic")), ids=lambda path: path.stem)
def test_the_printed_plan(spec):
    assert format_plan(epic.compile(spec).plan) == spec.with_suffix(".ir").read_text()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: ("# Größe\n" + text).encode("cp1252"),
        lambda text: ("# 梯度\n" + text).encode(),
        lambda text: text.replace("100Gbps", "100 Gb/s").replace("1us", "1 µs").encode(),
        lambda text: text.replace("link", "LINK").replace("allreduce", "AllReduce").replace("Gbps", "gbps").encode(),
    ],
)
def test_a_spec_reads_the_same_however_it_was_saved(save, tmp_path):
    (tmp_path / "pod.epic").write_bytes(save((EXAMPLES / "pod.epic").read_text()))
    assert epic.compile(tmp_path / "pod.epic").files == epic.compile(EXAMPLES / "pod.epic").files


def test_slices_are_pythons():
    text = "fabric f { switch s host h[6] link h[*] -- s }\ngroup g = h[::-2], h[0], h[-2]\n" + SUM
    assert compile_text(text).plan.groups[0].hosts == ("h5", "h3", "h1", "h0", "h4")


def test_a_fabric_file_replaces_the_star():
    plan = epic.compile(EXAMPLES / "allreduce.epic", fabric=EXAMPLES / "pod.epic").plan
    assert plan.groups[0].hosts == ("node0", "node1", "node2", "node3")
