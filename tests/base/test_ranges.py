import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackops.base.errors import StackopsError
from stackops.base.ranges import expand, fold
from support.seeded import seeded


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ([], ""),
        (["g0001"], "g0001"),
        (["g0003", "g0001", "g0002", "g0002", "g0010"], "g[0001-0003,0010]"),
        (["n9", "n10", "n"], "n,n[9-10]"),
        (["r1n01", "r1n02", "r2n01"], "r1n[01-02],r2n01"),
        (["g1.site.jp", "g2.site.jp"], "g[1-2].site.jp"),
        (["ticket 7.txt", "ticket 8.txt", "a[1"], "a[1,ticket 7.txt,ticket 8.txt"),
    ],
)
def test_fold(names, folded):
    assert fold(names) == folded


@seeded
@given(st.sets(st.from_regex(r"[ab][0-2]{0,3}(-x|n[01])?", fullmatch=True), min_size=1))
def test_folding_loses_and_invents_no_name(names):
    assert sorted(expand(fold(names))) == sorted(names)


def test_expand():
    assert expand("g[0001-0003]!g0002,login") == ["g0001", "g0003", "login"]


@pytest.mark.parametrize(
    "text", ["", "g[1-", "g[3-1]", "g[a-b]", "a!a", "g[1-99999999999]", "a[1-999]b[1-999]", "@none"]
)
def test_a_bad_or_huge_range_is_refused(text):
    with pytest.raises(StackopsError, match="node range"):
        expand(text)
