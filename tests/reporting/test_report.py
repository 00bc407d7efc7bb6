import configparser
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import PLAIN, ROOT, STORED, config_for, run_command
from matplotlib.figure import Figure

from tfrl.config.files import config_text
from tfrl.reporting import curves
from tfrl.reporting.study import (
    bootstrap,
    interquartile_mean,
    probability_of_improvement,
    read_study,
)
from tfrl.storage.folder import RunFolder


def write_run(name, score, **settings):
    path = Path("runs", name)
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(config_text(config_for(**PLAIN | settings).as_dict(), {}))
    (path / "episodes.csv").write_text("step,return,length,wall_seconds\n5,1.0,5,0.1\n9,2.0,4,0.")
    rows = "" if score is None else f"5,99.0,0.0,0.1\n10,{score},0.0,0.2\n"
    (path / "evaluations.csv").write_text(f"step,mean_return,std_return,wall_seconds\n{rows}")


def test_the_statistics_by_hand():
    assert interquartile_mean([np.array([0, 1, 2, 900]), np.array([-900, 3, 4, 5])]) == 2.5
    ours, theirs = [np.array([1, 3]), np.array([9])], [np.array([1, 2]), np.array([0, 0])]
    assert probability_of_improvement(ours, theirs) == pytest.approx((2.5 / 4 + 1) / 2)


def test_the_bootstrap_draws_within_each_task():
    assert bootstrap(interquartile_mean, [np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
    assert bootstrap(interquartile_mean, [np.array([0, 2])]) == (1, 0, 2)


def test_a_report_groups_seeds_scores_last_policies_and_keeps_text_as_text():
    for env in ("A-v0", "<script>$x_$"):
        for seed, score in enumerate([1, 3]):
            write_run(f"{env}/a{seed}", score, agent="dqn", env=env, seed=seed, threads=seed + 1)
        write_run(f"{env}/b", 2, agent="dqn", env=env, gamma=0.5)
    facts = dict(stop_reason="steps", baseline="rules:<b>", baseline_mean_return=1.5)
    facts |= dict(decision=None, step=200, delivered_step=200)
    RunFolder(Path("runs/A-v0/b")).write_summary(
        facts | {"findings": [dict(code="collapsed", message="It fell.")]}
    )
    write_run("young", None, env="A-v0")
    with pytest.warns(UserWarning, match="young has no evaluation yet"):
        run_command("report", folders=["runs", "runs/A-v0"], output="out/r.html")
    page = Path("out/r.html").read_text()
    assert "<td>dqn gamma=0.99</td><td>2.0 [1.0, 3.0]</td><td>2</td>" in page
    assert "<td>1</td><td>10</td><td>3.0</td><td></td><td>The run has not ended.</td>" in page
    assert "<td>1.5 (rules:&lt;b&gt;)</td><td>collapsed: It fell.</td>" in page
    assert "<td>0.50 [0.00, 1.00]</td>" in page
    assert "<td>threads</td>" in page
    assert "All tasks" in page
    assert "<script>" not in page
    assert len(list(Path("out").glob("r-*.png"))) == page.count("data:image/png") == 2


def test_a_curve_is_the_mean_of_all_runs_to_the_end_of_the_longest(monkeypatch):
    for seed, score in enumerate([1, 3]):
        write_run(f"{seed}", score, env="A-v0", seed=seed)
    with Path("runs/1/evaluations.csv").open("a") as log:
        log.write("20,7.0,0.0,0.3\n")
    for seed in (0, 1):  # The first two episodes share a point.
        rows = "step,return,length,wall_seconds\n1,0,1,1\n2,4,1,2\n600,9,1,3\n"
        Path(f"runs/{seed}/episodes.csv").write_text(rows)
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    curves.draw(read_study([Path("runs")]), "A-v0")
    training, _, evaluation, _ = figures[0].axes
    assert training.lines[0].get_xydata()[[0, -1]].tolist() == [[1.5, 2], [600, 9]]
    assert evaluation.lines[0].get_xydata()[[0, -1]].tolist() == [[5, 99], [20, 4]]
    band = evaluation.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 20, 1]) == {1, 7}


def test_tasks_weigh_alike_and_keep_their_own_pictures_under_like_names(monkeypatch):
    monkeypatch.setattr(curves, "draw", lambda study, task: curves.MARK + task.encode())
    for name, (env, score) in enumerate([("a:B", 100), ("a.B", 9000)]):
        write_run(f"{name}/best", score, agent="dqn", env=env)
        write_run(f"{name}/halfway", (99 + score) / 2, agent="c51", env=env)
    run_command("report", folders=["runs"])
    page = Path("report.html").read_text()
    assert "<td>c51</td><td>0.50</td>" in page
    assert "<td>dqn</td><td>1.00</td>" in page
    assert sorted(path.read_bytes()[-3:] for path in Path().glob("*.png")) == [b"a.B", b"a:B"]


def test_runs_on_two_lambdas_are_two_tasks_unless_format_1_cannot_tell_them_apart():
    for seed in (1, 2):
        write_run(f"new/{seed}", 1, env="<python>:lambda", seed=seed)
        with Path(f"runs/new/{seed}/config.yaml").open("a") as config:
            config.write(f"fingerprints: {{env: f{seed}}}")
        config = shutil.copytree(STORED / "1/run-sac", Path(f"runs/old/{seed}")) / "config.yaml"
        config.write_text(config.read_text().replace("Pendulum-v1", "<python>:lambda"))
    assert list(read_study([Path("runs/new")]).tasks) == [f"lambda #f{n}" for n in (1, 2)]
    with pytest.warns(UserWarning, match="does not record which function"):
        assert list(read_study([Path("runs/old")]).tasks) == ["lambda"]


def test_a_finished_run_from_a_log_is_reported_with_its_verdict():
    run_command("report", folders=[STORED / "2/run-iql"])
    page = Path("report.html").read_text()
    assert "<td>run-iql</td><td>log.csv #4f939aded3d780a3</td><td>iql</td><td>Finished" in page
    assert "makes 100% of the logged choices" in page
    assert "little_variety: " in page


def test_every_file_of_the_package_that_is_not_code_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    listed = {
        ROOT.joinpath(*package.split("."), name)
        for package, names in setup["options.package_data"].items()
        for name in names.split()
    }
    assert listed == {*ROOT.glob("tfrl/**/*.html"), ROOT / "tfrl/py.typed"}
