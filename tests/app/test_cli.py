import io
import os
import stat
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.gaussian_process.kernels import RBF

import kerndsl as kd
from kerndsl.app import cache, fitting
from kerndsl.app.paths import private_folder

X = np.linspace(0, 6, 30)
Y = np.sin(X) + 0.1 * np.random.default_rng(0).normal(size=30)
AS_WRITTEN = 'noise = 0.01\nmean = "zero"\noptimize = false'


def spec(kernel="RBF(1)", model=AS_WRITTEN, table=None, data=""):
    (pd.DataFrame({"x": X, "y": Y}) if table is None else table).to_csv("data.csv", index=False)
    Path("spec.toml").write_text(
        f"kernel = '''{kernel}'''\n[data]\npath = 'data.csv'\ntarget = 'y'\n{data}\n[model]\n{model}\n"
    )
    return "spec.toml"


def table_of(outcome):
    return pd.read_csv(io.StringIO(outcome.out), keep_default_na=False, dtype={"site": str})


def posterior(train, new):
    """The mean and variance of RBF(1) with noise 0.01, by dense NumPy."""
    cross = RBF(1)(X[train, None], new[:, None])
    weights = np.linalg.solve(RBF(1)(X[train, None]) + 0.01 * np.eye(len(cross)), cross)
    return weights.T @ Y[train], 1 - (weights * cross).sum(axis=0)


def texts_of(svg):
    """Matplotlib puts each text in a comment beside its outlines."""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return [node.text.strip() for node in ElementTree.parse(svg, parser).iter(ElementTree.Comment)]


def test_version_and_help(run):
    assert run("--version").out == f"kerndsl {kd.__version__}\n"
    assert "--holdout" in run("fit", "--help").out
    run("fitt", status=2)


def test_check(run):
    assert run("check", "RBF() + Linear()").out.startswith("proved")
    refuted = run("check", "-2 * RBF()", "--json", status=1).json
    assert refuted["status"] == "refuted"
    assert refuted["witness"]["eigenvalue"] < 0
    assert "never closed" in run("check", "RBF(", status=1).err


def test_fit_predict_and_score_agree_with_dense_numpy(run):
    fitted = run("fit", spec(), "-o", "model.kdsl", "--holdout", "last:5", "--json").json
    train = slice(0, 25)
    covariance = RBF(1)(X[train, None]) + 0.01 * np.eye(25)
    assert fitted["log_likelihood"] == pytest.approx(
        stats.multivariate_normal(cov=covariance).logpdf(Y[train])
    )
    assert (fitted["kernel"], fitted["noise"], fitted["rows"]) == ("RBF(1)", 0.01, 25)
    assert fitted["backends"] == run("explain", "spec.toml", "--json").json["backends"] == ["exact"]

    mean, variance = posterior(train, X)
    std = np.sqrt(variance + 0.01)
    assert fitted["holdout"]["rmse"] == pytest.approx(np.sqrt(np.mean((mean - Y)[25:] ** 2)))
    reach = stats.norm.ppf(0.975) * std
    expected = {"x": X, "mean": mean, "std": std, "lower": mean - reach, "upper": mean + reach}
    expected = pd.DataFrame(expected | {"latent_std": np.sqrt(variance)})
    pd.testing.assert_frame_equal(table_of(run("predict", "model.kdsl", "data.csv")), expected)
    as_json = run("predict", "model.kdsl", "data.csv", "--json").json["predictions"]
    pd.testing.assert_frame_equal(pd.DataFrame(as_json), expected)
    for name, read in (("out.parquet", pd.read_parquet), ("out.tsv.gz", pd.read_table)):
        run("predict", "model.kdsl", "data.csv", "-o", name)
        pd.testing.assert_frame_equal(read(name), expected)

    scores = run("score", "model.kdsl", "data.csv", "--json").json
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((mean - Y) ** 2)))
    assert scores["coverage"] == pytest.approx(np.mean(np.abs(mean - Y) <= reach))


def test_ridge(run):
    run("fit", spec(model='type = "ridge"\nalpha = 0.01'), "-o", "model.kdsl", "--plot", "fit.pdf")
    predicted = table_of(run("predict", "model.kdsl", "data.csv"))
    assert list(predicted) == ["x", "mean"]
    np.testing.assert_allclose(predicted["mean"], posterior(slice(None), X)[0], atol=1e-9)
    assert Path("fit.pdf").read_bytes().startswith(b"%PDF")
    assert "no components" in run("predict", "model.kdsl", "data.csv", "--components", status=1).err


def test_a_model_saved_from_python_takes_columns_by_position(run):
    spec()
    kd.GPRegressor("RBF(1)", 0.01, "zero", optimize=False).fit(X[:, None], Y).save("model.kdsl")
    assert "--target" in run("score", "model.kdsl", "data.csv", status=1).err
    rmse = run("score", "model.kdsl", "data.csv", "--target", "y", "--json", "--plot", "fit.png").json["rmse"]
    assert rmse == pytest.approx(np.sqrt(np.mean((posterior(slice(None), X)[0] - Y) ** 2)))


def test_labels_keep_their_meaning_and_stay_text(run):
    sites = {"NA": 1.0, "007": 2.0, "7": 3.0, "=1+1": 4.0, "[red]$\\a$<b>\x1b[2J": 5.0}
    table = pd.DataFrame({"site": list(sites), "y": list(sites.values())})
    run("fit", spec("Categorical()", table=table), "-o", "model.kdsl", "--plot", "fit.svg")
    assert any(text.startswith("[red]$\\a$&lt;b") for text in texts_of("fit.svg"))
    Path("new.csv").write_text("id,Site\n=a,007\nb,7\n")
    predicted = table_of(run("predict", "model.kdsl", "new.csv", "--keep", "id"))
    assert predicted[["id", "site"]].to_numpy().tolist() == [["'=a", "007"], ["b", "7"]]
    np.testing.assert_allclose(predicted["mean"], np.array([2, 3]) / 1.01)
    Path("new.csv").write_text("site\nNA\n=1+1\n[blue]\x1b[2J\n")
    outcome = run("predict", "model.kdsl", "new.csv")
    np.testing.assert_allclose(table_of(outcome)["mean"], np.array([1, 4, 0]) / 1.01)
    assert "\n'=1+1," in outcome.out
    assert "has not seen: '[blue]\\x1b[2J'" in outcome.err


def test_a_model_remembers_how_its_file_was_read(run):
    spec("RBF([30 * day, 1000])")
    Path("data.csv").write_text("when;size;y\n01/02/2024;1.234;1\n01/03/2024;987;2\n")
    assert "--date-order" in run("fit", "spec.toml", status=1).err
    run("fit", "spec.toml", "--date-order", "dmy", "--decimal", ",", "-o", "model.kdsl")

    def inputs(text, *options):
        Path("new.csv").write_text(text)
        return table_of(run("predict", "model.kdsl", "new.csv", *options)).iloc[0, :2].tolist()

    assert inputs("size;when\n2.500;05/04/2024\n") == inputs("when,size\n2024-04-05,2500.0\n")
    assert inputs("size;when\n2.500;05/04/2024\n", "--date-order", "mdy") == ["2024-05-04", 2500]
    for text, message in (
        ("when,size\n2024-04-05,2.500\n", "could be"),
        ("when,size\n45000,2\n", "not a date"),
    ):
        Path("new.csv").write_text(text)
        assert message in run("predict", "model.kdsl", "new.csv", status=1).err


def test_an_incomplete_row_keeps_its_place(run):
    run("fit", spec(), "-o", "model.kdsl")
    Path("new.csv").write_text("id,x\na,1\nb,\nc,2\n")
    assert "line 3" in run("predict", "model.kdsl", "new.csv", status=1).err
    first, gap, last = run("predict", "model.kdsl", "new.csv", "--skip-incomplete", "--json").json[
        "predictions"
    ]["mean"]
    assert gap is None
    np.testing.assert_allclose([first, last], posterior(slice(None), np.array([1.0, 2.0]))[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "data.csv"], "would overwrite"),
        (["-o", "link.csv"], "would overwrite"),
        (["-o", "./spec.toml"], "would overwrite"),
        (["-o", "a.png", "--plot", "a.png"], "would overwrite"),
        (["-o", "nowhere/model.kdsl"], "Create the folder nowhere"),
        (["-o", "."], "not a plain file"),
        (["--plot", "fit.bmp"], ".png"),
        (["--data", "dta.csv"], "Did you mean 'data.csv'"),
        (["--data", "file:///data.csv"], "local files only"),
        (["--holdout", "last:30"], "takes 30 of the 30 rows"),
        (["--decimal", ";"], "decimal cannot be ';'"),
        ([], "line 19, column 'y'"),
    ],
)
def test_a_mistake_is_caught_before_the_fit(run, monkeypatch, options, message):
    monkeypatch.setattr(fitting, "fit", lambda *_: pytest.fail("the fit started"))
    spec(model="" if options else 'transform = "log"', table=pd.DataFrame({"x": X, "y": 3.5 - X}))
    os.link("data.csv", "link.csv")
    outcome = run("fit", "spec.toml", "--json", *options, status=1)
    assert message in outcome.err
    assert message in outcome.json["error"]


def test_an_interrupt_leaves_the_old_output(run, monkeypatch):
    run("fit", spec(), "-o", "model.kdsl")
    Path("out.parquet").write_text("old")
    before = set(os.listdir())

    def interrupted(self, file, **_):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(pd.DataFrame, "to_parquet", interrupted)
    run("predict", "model.kdsl", "data.csv", "-o", "out.parquet", status=130)
    assert (Path("out.parquet").read_text(), set(os.listdir())) == ("old", before)


def test_two_inputs_are_drawn_as_maps(run):
    run("fit", spec(table=pd.DataFrame({"east": X, "north": np.cos(5 * X), "y": Y})), "--plot", "fit.svg")
    assert {"mean of y", "std of the mean", "east", "north"} <= set(texts_of("fit.svg"))


def test_a_kernel_without_numbers_finds_the_year_and_forecasts(run):
    months = pd.date_range("2001-01-01", periods=144, freq="MS")
    t = np.arange(144) / 12
    season = 0.15 * np.sin(2 * np.pi * t) + 0.07 * np.cos(4 * np.pi * t)
    y = 100 * np.exp(0.12 * t + season + 0.02 * np.random.default_rng(1).normal(size=144))
    table = pd.DataFrame({"month": months.strftime("%Y-%m"), "y": y})
    path = spec("trend = RBF(); season = Periodic(); trend + season", 'transform = "log"', table)
    shown = run("fit", path, "--holdout", "last:24", "-o", "model.kdsl", "--plot", "fit.svg").out
    model = kd.load("model.kdsl")
    assert model.kernel_.params["season.Periodic.period"] == pytest.approx(365.25, rel=0.01)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"month": months[-24:]})), y[-24:], rtol=0.08)
    for part in (
        "month (dates)",
        "log_likelihood · 120 rows",
        "season = ",
        f"{model.log_likelihood_:.2f}",
        "RMSE",
    ):
        assert part in shown
    assert {"trend (log scale)", "season (log scale)", "95% interval"} <= set(texts_of("fit.svg"))


def test_components_of_time_category_and_weather_sum_to_the_prediction(run):
    rng, hours = np.random.default_rng(2), np.arange(150)
    sky, temp = rng.choice(["clear", "mist", "rain"], 150), rng.uniform(size=150)
    level = 3 + np.sin(2 * np.pi * hours / 24) - (sky == "rain") + temp
    table = pd.DataFrame(
        {"time": pd.date_range("2024-01-01", periods=150, freq="h"), "sky": sky, "temp": temp}
    )
    table["y"] = np.round(np.expm1(level + 0.05 * rng.normal(size=150)))
    kernel = "daily = Periodic(period=fixed(day))[time]; daily + Categorical()[sky] + RBF()[temp]"
    run("fit", spec(kernel, 'transform = "log1p"\nrestarts = 0', table), "-o", "model.kdsl")
    predicted = table_of(run("predict", "model.kdsl", "data.csv", "--components", "--plot", "fit.svg"))
    parts = predicted.filter(like="component_")
    assert parts.shape[1] == 4
    np.testing.assert_allclose(np.expm1(parts.sum(axis=1)), predicted["mean"], rtol=1e-9)
    np.testing.assert_allclose(np.log1p(predicted["mean"]), level, atol=0.1)
    assert {"Residuals", "rain", "temp"} <= set(texts_of("fit.svg"))


def test_a_second_run_compiles_nothing_new_and_only_the_command_line_caches(run, monkeypatch):
    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
        assert not done.stderr
        return done.stdout

    monkeypatch.setenv("PYTHONPATH", str(Path(kd.__file__).parents[1]))
    heavy = "{'pandas', 'sklearn', 'matplotlib', 'pydantic', 'prompt_toolkit', 'pyarrow'} & set(sys.modules)"
    probe = f"import sys, jax, kerndsl.app.cli; print({heavy}, jax.config.jax_compilation_cache_dir)"
    assert python("-c", probe) == "set() None\n"

    folder = Path("cache/kerndsl")
    run("fit", spec(), "-o", "model.kdsl")
    assert not folder.exists()
    monkeypatch.delenv("KERNDSL_NO_CACHE")
    first = python("-m", "kerndsl", "predict", "model.kdsl", "data.csv")
    entries = {entry: entry.stat().st_mtime_ns for entry in folder.iterdir()}
    assert entries
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert python("-m", "kerndsl", "predict", "model.kdsl", "data.csv") == first
    assert {entry: entry.stat().st_mtime_ns for entry in folder.iterdir()} == entries


def test_the_cache_is_bounded_and_private():
    folder = private_folder("XDG_CACHE_HOME", ".cache")
    for age in range(4):
        (entry := folder / f"{age}-cache").write_bytes(b"0" * 100)
        os.utime(entry, (1000 - age, 1000 - age))
    cache.prune(folder, 250)
    assert sorted(os.listdir(folder)) == ["0-cache", "1-cache"]
    assert cache.absorbs("Error reading persistent compilation cache entry for 'jit_f'")
    assert not os.listdir(folder)
    folder.chmod(0o777)
    assert private_folder("XDG_CACHE_HOME", ".cache") is None
