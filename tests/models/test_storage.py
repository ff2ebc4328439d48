"""Saving and loading, and the files of earlier releases."""

import json
import os
import pickle
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import kerndsl as kd
from kerndsl.backends.base import Backend
from kerndsl.catalog import CATALOG
from kerndsl.models.files import atomic_write
from kerndsl.planner.search import Planner

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = json.loads((FIXTURES / "expected_v1.json").read_text())
rng = np.random.default_rng(0)
X, NEW = rng.uniform(size=(60, 2)), rng.uniform(-0.2, 1.2, size=(7, 2))
X = np.vstack([X, -X])
y = np.sin(5 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=120)


def given(kernel="RBF(0.5)", **options):
    return kd.GPRegressor(kernel, 0.01, optimize=False, **options)


def answers(model, X):
    if isinstance(model, kd.GPRegressor):
        return np.array(model.predict(X, return_std=True))
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


@pytest.fixture
def saved(tmp_path):
    given().fit(X[:20], y[:20]).save(path := tmp_path / "model.kdsl")
    return path


IN_A_NEW_PROCESS = """
import sys, numpy as np, kerndsl as kd
from kerndsl.planner.search import Planner
Planner.choose = None
for path in sys.argv[2:]:
    model, new = kd.load(path), np.load(sys.argv[1])
    use = getattr(model, "predict", None) or model.transform
    np.save(path, use(new, return_std=True) if isinstance(model, kd.GPRegressor) else use(new))
"""


def test_each_backend_predicts_the_same_in_a_new_process(tmp_path):
    models = [
        (given("hkd(Matern32(1), negate())", backend="harmonic"), {"harmonic"}),
        (given("icd(RBF(1))"), {"icd"}),
        (given("Matern12(1) + nystrom(RBF(0.3), rank=12, landmarks='uniform')"), {"exact", "nystrom"}),
        (given("rff(Matern32(1) + RBF(2), features=32) + Linear()", random_state=None), {"rff", "features"}),
        (kd.KernelRidge("RBF()", 1e-4), {"exact"}),
        (kd.KernelFeatures("rff(RBF(), features=9)", random_state=np.random.default_rng(1)), None),
    ]
    paths = [tmp_path / f"{i}.kdsl" for i in range(len(models))]
    for (model, backends), path in zip(models, paths, strict=True):
        model.fit(X, y).save(path)
        assert backends is None or model.plan_.backends == backends
    np.save(tmp_path / "new.npy", NEW)
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path / "new.npy", *paths], check=True)
    for (model, _), path in zip(models, paths, strict=True):
        assert np.load(f"{path}.npy") == pytest.approx(answers(model, NEW), rel=0, abs=1e-12)


def test_a_model_opens_whole(tmp_path):
    frame = pd.DataFrame(
        {"día": pd.date_range("2020-01-01", periods=120), "shop": ["é", "=b", "$array"] * 40}
    )
    kernel = kd.kernel(
        'trend = RBF(ell)["día"]; trend + Periodic(1, fixed(week))[0] * Categorical()[shop]', ell=30
    )
    gp = kd.GPRegressor(kernel, np.full(100, 0.01), "linear", "log", memory="1GB").fit(
        frame[:100], np.exp(y[:100])
    )
    gp.save(tmp_path / "model.kdsl", metadata := {"target": "sales", "$array": [1, None, {"$kernel": 2}]})
    loaded = kd.load(str(tmp_path / "model.kdsl"))
    assert (gp.metadata_, loaded.metadata_) == ({}, metadata)
    np.testing.assert_equal(loaded.get_params(), gp.get_params())
    for name in ("kernel_", "log_likelihood_", "components_", "columns_", "noise_", "training_data_"):
        np.testing.assert_equal(getattr(loaded, name), getattr(gp, name))
    assert (loaded.kernel_.schema, loaded.summary()) == (gp.kernel_.schema, gp.summary())
    for model in (gp, loaded):
        model.update(frame[100:], np.exp(y[100:]), noise=0.02)
    assert answers(loaded, frame) == pytest.approx(answers(gp, frame), rel=0, abs=1e-12)
    loaded.save(tmp_path / "model.kdsl")
    assert kd.load(tmp_path / "model.kdsl").metadata_ == metadata


def test_a_fitted_approximation_is_rounded_alike_after_loading(tmp_path):
    (gp := kd.GPRegressor("icd(RBF(1))").fit(X, y)).save(tmp_path / "model.kdsl")
    assert np.array_equal(answers(kd.load(tmp_path / "model.kdsl"), NEW), answers(gp, NEW))


def test_a_model_that_settled_for_a_low_rank_keeps_it(tmp_path):
    many = np.random.default_rng(1).uniform(size=(2000, 2))
    gp = given("rough = Matern12(2); rough + RBF(1)", memory="8MB").fit(many, np.sin(5 * many[:, 0]))
    gp.save(tmp_path / "model.kdsl")
    loaded = kd.load(tmp_path / "model.kdsl")
    assert (loaded.kernel_, loaded.components_) == (kd.kernel(gp.kernel), ["rough", "RBF", "mean"])
    assert f"approximated at rank {loaded.plan_.rank}" in loaded.summary()
    assert np.array_equal(loaded.predict(NEW), gp.predict(NEW))


def test_bound_arrays_are_saved(tmp_path):
    model = given(kd.kernel("nystrom(hkd(RBF(1), pca(1), part=0), landmarks=Z)", Z=X[:40])).fit(X, y)
    model.save(tmp_path / "model.kdsl")
    loaded = kd.load(tmp_path / "model.kdsl")
    assert np.array_equal(answers(loaded, NEW), answers(model, NEW))
    assert (loaded.kernel_, loaded.summary()) == (model.kernel_, model.summary())


@pytest.mark.parametrize("name", EXPECTED["answers"])
def test_files_of_version_1_predict_as_they_did(name, monkeypatch):
    monkeypatch.setattr(Planner, "choose", None)
    monkeypatch.setattr(Backend, "generator", None)
    new = pd.DataFrame(EXPECTED["rows"]).astype({"date": "datetime64[s]"})
    found = answers(kd.load(FIXTURES / f"{name}_v1.kdsl"), new)
    assert found == pytest.approx(np.array(EXPECTED["answers"][name]), rel=1e-9, abs=1e-9)


def test_the_file_holds_only_json_and_plain_arrays(saved):
    with zipfile.ZipFile(saved) as archive:
        assert json.loads(archive.read("header.json"))["version"] == 1
        for name in archive.namelist():
            if name.endswith(".json"):
                assert isinstance(json.loads(archive.read(name)), dict)
            else:
                assert np.load(archive.open(name), allow_pickle=False).dtype.kind in "fiub"


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(changed := path.with_name("changed.kdsl"), "w") as archive:
        for member, content in members.items():
            archive.writestr(member, change(content) if member == name else content)
    return changed


def test_a_newer_file_says_so(saved):
    for old, new in [(b'"version": 1', b'"version": 2'), (b"GPRegressor", b"FutureModel")]:
        with pytest.raises(kd.DataError, match=r"(?s)newer kerndsl.*Upgrade"):
            kd.load(rewritten(saved, "header.json", lambda text, pair=(old, new): text.replace(*pair)))


def test_a_damaged_file_is_refused_or_unharmed(saved):
    whole, expected = saved.read_bytes(), answers(kd.load(saved), NEW)
    for change in (lambda _: b"[]", lambda text: text.replace(b'"exact"', b'"other"')):
        with pytest.raises(kd.DataError, match="damaged"):
            kd.load(rewritten(saved, "model.json", change))
    for content in (b"", whole[:100], whole[:-30], b"date,co2\n", pickle.dumps(given())):
        saved.write_bytes(content)
        with pytest.raises(kd.DataError, match="damaged, or is not a kerndsl model"):
            kd.load(saved)
    for place in range(0, len(whole), 13):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            assert np.array_equal(answers(kd.load(saved), NEW), expected)
        except kd.DataError as error:
            assert "damaged" in str(error)


def height(row):
    return 1 + row[0]


def test_what_cannot_be_saved_is_refused_before_anything_is_written(saved):
    before, model = saved.read_bytes(), given(kd.kernel("RBF(1) * Rescaling(h)", h=height)).fit(X, y)
    with pytest.raises(kd.DataError, match="Python function h"):
        model.save(saved)
    with pytest.raises(kd.DataError, match="metadata cannot be written as JSON"):
        kd.load(saved).save(saved, {"set": {1}})
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(NEW), model.predict(NEW))


def test_a_registered_kernel_must_be_registered_alike(tmp_path):
    def register(rate):
        CATALOG.pop("Saved", None)
        kd.register(lambda x, y: jnp.exp(-rate * jnp.sum((x - y) ** 2)), name="Saved")

    try:
        register(1)
        (model := given("Saved()").fit(X, y)).save(path := tmp_path / "model.kdsl")
        assert np.array_equal(kd.load(path).predict(NEW), model.predict(NEW))
        register(2)
        with pytest.raises(kd.DataError, match="Saved is registered with other values"):
            kd.load(path)
    finally:
        CATALOG.pop("Saved", None)
    with pytest.raises(kd.DataError, match=r"(?s)not registered here: Saved.*kd\.register"):
        kd.load(path)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])
    with (
        pytest.raises(FileNotFoundError, match=r"missing.file'"),
        atomic_write(tmp_path / "missing" / "file"),
    ):
        pass


@pytest.mark.skipif(os.name != "posix", reason="permissions and links as POSIX has them")
def test_a_write_keeps_permissions_and_links(tmp_path):
    path, link, plain = tmp_path / "file", tmp_path / "link", tmp_path / "plain"
    plain.touch()
    with atomic_write(path) as file:
        file.write(b"old")
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode), link.is_symlink()) == (b"new", 0o600, True)
