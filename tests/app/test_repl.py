import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pexpect
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import kerndsl as kd
from kerndsl.app.repl.commands import COMMANDS, execute
from kerndsl.app.repl.session import Session
from kerndsl.app.repl.terminal import Names
from kerndsl.app.spec import load_spec


@pytest.fixture
def table():
    x = np.linspace(0, 6, 30)
    y = np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=30)
    pd.DataFrame({"time step": x, "height": y}).to_csv("my data.csv", index=False)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["ell = 2", "unused = Linear()", "a = RBF(ell)", "ell = 3", "a"], "ell = 3; a = RBF(ell); a"),
        (["k = RBF() + White()", "k = k * Linear()"], "k = (RBF() + White()) * Linear(); k"),
        (["RBF()", "# a remark", "+ Matern32()"], "RBF() + Matern32()"),
        (["k = RBF()", "k = k + White()", "+ Linear()"], "k = (RBF()) + White() + Linear(); k"),
        (["depth = Linear()", "RBF()[depth]"], "RBF()[depth]"),
        (["a = RBF()", "b = 2 * a", "a = b", "a = RFB()", "a = a +* 1", "b"], "a = RBF(); b = 2 * a; b"),
        (["RBF()", "RBF(1) - RBF(2)", ":nothing", "s = 2", "s"], "RBF()"),
    ],
)
def test_definitions_persist_and_errors_change_nothing(lines, expected):
    session = Session()
    for line in lines:
        execute(session, line)
    assert kd.kernel(session.program("")[0]) == kd.kernel(expected)


def test_a_script_goes_on_after_errors(run):
    script = ":fit\nRBF(\n:chek\n:load none.csv\n:set tol -1\n:compare\n"
    script += "(RBF() +\n White())\n:check\n:quit\n:help\n"
    outcome = run("repl", stdin=script, status=1)
    for message in (
        "no kernel yet",
        "never closed",
        "':check'",
        "no file",
        "model.tol",
        "line 6 of the script",
    ):
        assert message in outcome.err
    assert outcome.out.startswith("RBF() + White()\nproved")
    assert ":load" not in outcome.out
    assert all(name in run("repl", stdin=":help").out for name in COMMANDS)


@pytest.mark.usefixtures("table")
def test_fit_compare_plot_and_save_a_spec_that_fits_alike(run):
    os.mkdir("specs")
    script = """
        :load "my data.csv"
        :set holdout random:5
        :set restarts = 0
        spare = Linear()
        smooth = RBF(1)["time step"]
        :explain
        :fit spare
        :fit smooth
        :compare
        :plot
        :plot samples smooth "two words.svg"
        :save specs/saved.toml
        :save specs/saved.yaml
        :save saved.kdsl
    """
    shown = run("repl", stdin=script).out
    assert "smooth" in next(line for line in shown.splitlines() if "lowest BIC" in line)
    assert Path("fit-1.png").read_bytes().startswith(b"\x89PNG")
    assert "Samples of smooth" in Path("two words.svg").read_text(encoding="utf-8")
    assert "# spare = Linear()" in Path("specs/saved.toml").read_text()
    assert load_spec("specs/saved.toml") == load_spec("specs/saved.yaml")
    refitted = run("fit", "specs/saved.toml", "--json").json
    assert (refitted["rows"], refitted["log_likelihood"]) == (25, kd.load("saved.kdsl").log_likelihood_)

    again = run("repl", stdin=":load specs/saved.yaml\nsmooth + White()\n:save specs/saved.yaml", status=1)
    assert "smooth + White()" in again.out
    assert "would overwrite" in again.err


@pytest.mark.parametrize("kernel", ["Periodic(period=year)", "Brownian()", "RBF()[0] * Linear()[1]"])
def test_a_kernel_is_plotted_without_data(run, kernel):
    run("repl", stdin=f":plot kernel {kernel} kernel.svg")
    assert "Covariance of each pair" in Path("kernel.svg").read_text(encoding="utf-8")


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (":com", ":compare"),
        ("2 * seas", "seasonal"),
        ("RBF()[ti", '"time step"'),
        (":set transf", "transform"),
        (":load my", " data.csv"),
    ],
)
def test_completion(typed, offered):
    session = Session()
    assert execute(session, ':load "my data.csv"') and execute(session, "seasonal = RBF()")
    assert [c.text for c in Names(session).get_completions(Document(typed), CompleteEvent())] == [offered]


# The forked child does nothing but start a new program.
@pytest.mark.filterwarnings("ignore:os.fork")
def test_at_a_terminal():
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    environment["PYTHONPATH"] = str(Path(kd.__file__).parents[1])
    child = pexpect.spawn(
        sys.executable, ["-m", "kerndsl", "repl"], env=environment, encoding="utf-8", timeout=60
    )

    def enter(keys, *replies):
        # The terminal is asked to bracket pastes each time that a prompt starts.
        child.expect_exact("\x1b[?2004h")
        child.send(keys)
        for reply in replies:
            child.expect(reply)

    try:
        enter("wiggle = RationalQ\t", "uadratic")
        child.send("(2)\r")
        enter("RFB()\r", "unknown kernel")
        enter("half a line\x03", "Interrupted")
        enter(":check wiggle * (White() +\r", r"\x1b\[0;36mWhite", r"\.\.\.")
        child.send("Linear())\r")
        child.expect("proved")
        enter("", "kd>")
        child.send("\x1b[A")
        child.expect("wiggle")
        child.send("\r")
        child.expect("proved")
        enter("\x04", pexpect.EOF)
    finally:
        child.close(force=True)
    assert child.exitstatus == 0
    assert "wiggle = RationalQuadratic(2)" in Path("state/kerndsl/history").read_text()
