"""The fuzzer's oracles hold on its first inputs, so they keep up with the code."""

import pytest

from tools.fuzz.seeds import ROOT
from tools.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_seed_passes_its_oracle(name):
    target = TARGETS[name]
    assert all(list((ROOT / "src/streamkeel").glob(g)) for g in target.sources.split())
    seeds = target.seeds()
    assert seeds
    for seed in seeds:
        target.check(seed)
