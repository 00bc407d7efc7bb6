import importlib

import pytest
from helpers import ROOT


@pytest.fixture
def tools(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return map(importlib.import_module, ("optima", "common"))


@pytest.mark.parametrize(("lead", "penalty", "cost"), [(1, 4, 4.04), (2, 9, 6.09), (2, 39, 9.11)])
def test_lost_sales_matches_zipkins_table(tools, lead, penalty, cost):
    optima, _ = tools
    assert -optima.LostSales(lead, penalty).solve().mean_reward == pytest.approx(cost, abs=0.005)


@pytest.mark.long
def test_each_optimum_earns_what_was_computed_and_beats_its_rule(tools):
    optima, common = tools
    for task in optima.TASKS:
        solution = task().solve()
        lasting = type("Lasting", (task,), {"max_episode_steps": 20_000})
        best, usual = (
            common.mean_return(lasting, lambda seen, act=act: map(act, seen), 2) / 20_000
            for act in (solution.policy, task.rule)
        )
        assert best == pytest.approx(solution.mean_reward, rel=0.1), task
        assert best > usual, task
