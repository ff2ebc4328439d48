import datetime
from pathlib import Path

import pytest

import kerndsl as kd
from kerndsl.app.documents import document_text, read_document
from kerndsl.app.fitting import prepare
from kerndsl.app.spec import load_spec

EXAMPLES = Path(__file__).parents[2] / "examples"
TOML = 'kernel = "RBF()"\n[data]\ntarget = "y"\n'
YAML = "kernel: RBF()\ndata:\n  target: y\n"


def load(text, name="spec.toml"):
    Path(name).write_text(text, encoding="utf-8")
    return load_spec(name)


@pytest.mark.parametrize(("name", "rows"), [("co2.toml", 2225), ("co2_forecast.yaml", 2121)])
def test_the_examples_find_their_data(name, rows):
    training, _ = prepare(load_spec(EXAMPLES / name))
    assert (len(training.X), training.without_target) == (rows, 59)
    assert (str(training.X["date"][0].date()), training.y[0]) == ("1958-03-29", 316.1)


def test_yaml_means_what_toml_does():
    toml = load(
        '\ufeffkernel = "RBF(ell)"\n[data]\ntarget = "no"\ninputs = ["007", "on"]\n'
        "[model]\ntol = 1e-4\nnoise = 1\n[bindings]\nell = [1, 2.5]\n"
    )
    yaml = load(
        "kernel: RBF(ell)\ndata: {target: no, inputs: [007, on]}\n"
        "model: {tol: 1e-4, noise: 1}\nbindings: {ell: [1, 2.5]}\n",
        "spec.YML",
    )
    assert toml == yaml
    assert (yaml.model.tol, yaml.kernel.params["ell"].tolist()) == (1e-4, [1, 2.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOML.replace("target", "targte"), r"unknown key 'data.targte'\s+Did you mean 'target'"),
        (TOML.replace("kernel", "kernal"), r"unknown key 'kernal'\s+Did you mean 'kernel'"),
        (TOML + "noise = 1", r"unknown key 'data.noise'\s+It belongs under \[model\]"),
        (TOML + "[model]\nalpha = 1", 'with type = "ridge"'),
        (TOML + '[model]\ntype = "rigde"', r"model.type cannot be 'rigde'\s+Did you mean 'ridge'"),
        (TOML + '[model]\nmean = "linaer"', r"model.mean cannot be 'linaer'\s+Did you mean 'linear'"),
        (TOML + "[model]\nnoise = true", "model.noise cannot be True"),
        (TOML + "[model]\nnoise = nan", "model.noise cannot be nan"),
        (TOML + '[model]\nmemory = "lots"', "model.memory: .* is not a size"),
        (TOML + 'holdout = "24"', "data.holdout: '24' is not a holdout"),
        (TOML + "inputs = 0", "data.inputs cannot be 0"),
        (TOML + 'path = "file:///table.csv"', "local files only"),
        (TOML + "[bindings]\nell = 1", "'ell' is bound but never used"),
        (TOML.replace('target = "y"', ""), "'data.target' is missing"),
        (TOML.replace("RBF", "RFB"), r"(?s)spec.toml: unknown kernel.*\^\^\^"),
        (TOML + "path = data.csv", r"not valid TOML\s+.*line 4"),
    ],
)
def test_an_error_names_the_key(text, message):
    with pytest.raises(kd.KernelError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (YAML + "  target: z\n", "'target' is repeated .at line 4"),
        (YAML + "bindings: {a: &a [1], b: *a}\n", "Aliases are not allowed"),
        (YAML + "model: !!python/name:math.pi\n", "not valid YAML"),
        (YAML + "model: " + "[" * 2000, "nested too deeply"),
        (YAML + "model: {1: 2}\n", "model"),
        ("- kernel\n", "holds keys and their values"),
        ("", "holds keys and their values"),
    ],
)
def test_faulty_yaml(text, message):
    with pytest.raises(kd.DataError, match=message):
        load(text, "spec.yaml")


@pytest.mark.parametrize("suffix", [".toml", ".yaml"])
def test_a_written_document_reads_back(suffix):
    values = {
        "kernel": 'a = RBF()["x \\" """]\na\n',
        "data": {
            "target": "1e3",
            "inputs": ["no", "é😀\x1b"],
            "kinds": {"a b": "date"},
            "skip_incomplete": True,
        },
        "bindings": {"t0": datetime.date(2024, 1, 31), "ell": [[1e-06, 2]], "ℓ": 1e22},
    }
    file = Path("spec" + suffix)
    file.write_text(document_text(values, suffix), encoding="utf-8")
    assert read_document(file) == values
