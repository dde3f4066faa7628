"""Data as people really hold it gives the plain array's result."""

import datetime
import functools
import io
import signal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import jaxbasis as jb
from jaxbasis.host import progress, sources
from tests.oracles import chunks_of, close, curves, least_squares, like_bs, programs, quietly

X, Y = np.arange(6.0), np.array([1.0, 3, np.nan, 5, 4, 7])
LINE = np.polyfit(X[~np.isnan(Y)], Y[~np.isnan(Y)], 1)[::-1]
DAYS = pd.date_range("1970-01-01", periods=6)


@pytest.mark.parametrize(
    "y",
    [
        [1, 3, None, 5, 4, 7],
        np.ma.array([1, 3, 99, 5, 4, 7], mask=X == 2),
        pd.Series([1, 3, None, 5, 4, 7], dtype="Int64"),
        pd.Series([1, 3, pd.NA, 5, 4, 7], dtype=object),
        pl.Series([1, 3, None, 5, 4, 7]),
        Y.astype(">f8"),
        Y.astype("f4"),
    ],
    ids=lambda y: type(y).__name__,
)
def test_kinds_of_y(y):
    close(jb.fit(jb.Linear(), X, y).coef, LINE, 1e-13)


@pytest.mark.parametrize(
    "x",
    [
        range(6),
        X.astype("u1"),
        DAYS,
        DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo").to_series(),
        [datetime.date(1970, 1, day) for day in range(1, 7)],
        DAYS.to_numpy().astype("datetime64[D]"),
        DAYS - DAYS[0],
    ],
    ids=lambda x: type(x).__name__,
)
def test_kinds_of_x(x):
    close(jb.fit(jb.Linear(), x, Y).coef, LINE, 1e-13)


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, lambda d: pd.DataFrame(d).to_records()])
def test_kinds_of_table(table):
    close(jb.fit(jb.Linear("t"), table({"other": [np.nan] * 6, "t": X}), Y).coef, LINE, 1e-13)


def test_knots_may_be_dates_and_a_period_a_time_span():
    days, y = np.arange(60), curves(1)[1][0]
    dated = jb.BSpline(knots=[datetime.date(1970, 1, 21)]) + jb.Fourier(harmonics=1, period=pd.Timedelta(hours=168))
    plain = jb.BSpline(knots=[20]) + jb.Fourier(harmonics=1, period=7)
    close(jb.fit(dated, days.astype("datetime64[D]"), y).coef, jb.fit(plain, days, y).coef)


def test_no_observations():
    with quietly():
        assert jb.fit(jb.Linear(), [], []).status == jb.Status.NO_DATA


@pytest.fixture
def tiny_chunks():
    with chunks_of(2**14):
        yield


@pytest.mark.parametrize("kind", ["memmap", "sparse", "transposed"])
def test_chunks_of_any_source(kind, tiny_chunks, tmp_path):
    x, y = curves(70, gaps=0.003)
    y[y < 1.5] = 0
    if kind == "memmap":
        np.save(tmp_path / "y.npy", y)
        source = np.load(tmp_path / "y.npy", mmap_mode="r")
    else:
        source = scipy.sparse.csc_array(y) if kind == "sparse" else np.asfortranarray(y.reshape(7, 10, 60))
    fit = jb.fit(jb.BSpline(knots=[3, 5, 7]), x, source)
    close(fit.coef.reshape(70, 7), [least_squares(like_bs(x, [3, 5, 7]), each)[0] for each in y])


def test_a_progress_bar_shows_on_a_terminal_only(tiny_chunks, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    for terminal in (True, False):
        stream = io.StringIO()
        stream.isatty = lambda terminal=terminal: terminal
        monkeypatch.setattr("sys.stderr", stream)
        jb.fit(jb.BSpline(knots=[3, 5, 7]), *curves(70))
        assert ("/70" in stream.getvalue()) == terminal


def test_a_loop_over_lengths_traces_a_few_programs():
    with programs() as ran:
        for n in range(50, 501, 9):
            x, y = curves(1, n)
            jb.fit(jb.NaturalSpline(df=7), x, y[0])
    assert 1 <= len(set(ran)) <= 6


def test_an_interrupt_stops_a_call_within_a_chunk(tiny_chunks, both_ways, monkeypatch, request):
    # A process that was started in the background ignores the signal.
    request.addfinalizer(functools.partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x, y = curves(7000)
    reads, read = [], sources.Gathered.__getitem__

    def interrupting(self, chunk):
        reads.append(len(read(self, chunk)))
        if len(reads) == 5:
            signal.raise_signal(signal.SIGINT)
        return read(self, chunk)

    monkeypatch.setattr(sources.Gathered, "__getitem__", interrupting)
    with pytest.raises(KeyboardInterrupt):
        jb.fit(jb.BSpline(knots=[3, 5, 7]), x, scipy.sparse.csr_array(y))
    assert len(reads) < 40 and max(reads) <= 32
