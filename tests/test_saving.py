import datetime
import io
import json
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis import saving
from jaxbasis.api.load import load_with_notes
from jaxbasis.cli import main
from jaxbasis.cli.writing import write_table
from jaxbasis.saving import archive, bases, results
from tests import reference
from tests.oracles import close, curves, quietly, slow

X, Y = curves()


def waves(x, params):
    return jnp.sin(params["rate"] * x)


def same(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for left, right in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        assert type(left) is type(right) and left.dtype == right.dtype
        np.testing.assert_array_equal(left, right, strict=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit"
    fit = jb.fit(jb.BSpline(df=6), X + 1e9, Y)
    fit.save(path)
    return fit, path


def test_a_loaded_fit_predicts_the_same_bits(saved):
    fit, path = saved
    same(jb.load(path), fit)
    same(jb.load(path).predict(X + 1e9), fit.predict(X + 1e9))
    assert [each.name for each in path.parent.iterdir()] == ["fit"]


def test_selections_jax_arrays_levels_and_custom_terms_survive(tmp_path):
    table = {"x": X, "day": np.resize([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)], 60)}
    candidates = [jb.Custom("x", fn=waves, params={"rate": np.array([0.7])}) + jb.Factor("day"), jb.Linear("x")]
    chosen = jb.select(candidates, table, jnp.asarray(Y[:2]))
    chosen.save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=r"Pass functions=.*waves"):
        jb.load(tmp_path / "a.npz")
    loaded = jb.load(tmp_path / "a.npz", {"waves": waves})
    same(loaded, chosen)
    same(loaded.predict(table), chosen.predict(table))


@pytest.mark.parametrize("which", range(6))
def test_a_file_of_format_1_opens_whole(which):
    """Never write this file again. Its notes hold some points, and what each result said of them when it was saved."""
    held, notes = load_with_notes(Path(__file__).with_name("format_1.npz"), {"waves": waves})
    result, said = held[which], notes["said"][which]
    assert len(held) == 6
    close(result.predict(notes["x"]), said["predict"], 1e-11)
    fit = result[0].fit if isinstance(result, jb.Selection) else result
    close(fit.coef, said["coef"], 1e-9)
    close(fit.predict_se(notes["x"]), said["se"], 1e-9)


@reference.needed
@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem) for path in sorted((reference.FOLDER.parent / "saved").glob("*.npz"))]
)
def test_users_files_of_format_1_keep_their_values_and_can_be_saved_again(path, tmp_path):
    result, expected = jb.load(path), json.loads(path.with_name("expected.json").read_text())[path.name]
    at = expected.pop("at")
    for name, values in expected.items():
        found = getattr(result, name)
        close(found(at) if callable(found) else found, np.array(values, float), 1e-5)
    result.save(tmp_path / "again.npz")
    same(jb.load(tmp_path / "again.npz"), result)


def test_the_schema_is_what_the_manual_says():
    """A key that changes in the code must change in the manual, and after a release needs a new format."""
    manual = (Path(__file__).parents[1] / "docs" / "format.md").read_text()
    tables = [bases._EVERY_TERM, bases._TERMS, bases._COMBINATIONS, results._GROUPS, results._DESIGN, results._MODEL]
    tables += [keys for _, keys in (*bases._TERMS.values(), *results._GROUPS.values())]
    assert not [key for table in tables for key in table if f"`{key}`" not in manual]


@slow
def test_all_that_a_fit_holds_survives(tmp_path):
    table = {"x": X, "z": np.cos(X), "g": np.arange(60) % 2, "t": pd.date_range("2020", periods=60, tz="UTC")}
    smooth = jb.PSpline("x", 4)
    basis = smooth.by("z") + smooth * jb.Factor("g") + jb.Ridge(jb.Linear("t") + jb.Polynomial("z", degree=2))
    with quietly():
        counts = jb.fit(basis, table, np.round(Y[:2]) * table["g"], family="poisson")
    descent = jb.fit(smooth * jb.PSpline("z", 4), table, Y[0], solver=jb.Descent(history=True, max_steps=400))
    stacked = jb.select(jb.BSpline(knots=[[3], [5]]), X, Y, criterion="gcv")
    for result in (counts, descent, stacked, jb.optimize_basis(jb.RBF(centers=3), X, Y[0])):
        result.save(tmp_path / "a.npz")
        same(jb.load(tmp_path / "a.npz"), result)


@pytest.mark.parametrize(("old", "new"), [("b_spline", "thin_plate"), ("gaussian", "tweedie")])
def test_a_kind_from_a_later_release_is_named(saved, tmp_path, old, new):
    with saved[1].open("rb") as file:
        version, document, arrays = archive.read(file, saving.VERSION)
    archive.write(tmp_path / "later.npz", version, json.loads(json.dumps(document).replace(old, new)), arrays)
    with pytest.raises(ValueError, match=f"'{new}', which this jaxbasis does not have"):
        jb.load(tmp_path / "later.npz")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_replaced_keeps_its_mode(saved, tmp_path, mode):
    (path := tmp_path / "private.csv").touch()
    path.chmod(mode)
    for write in (saved[0].save, lambda path: write_table(pd.DataFrame({"a": [1]}), path)):
        write(path)
        assert path.stat().st_mode & 0o777 == mode and path.stat().st_size


def test_any_damage_is_harmless_or_a_clear_error(saved, tmp_path):
    fit, path = saved
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(0, len(whole), 200):
        for damaged in (whole[:place], whole[:place] + rng.bytes(1) + whole[place + 1 :]):
            (tmp_path / "bad").write_bytes(damaged)
            try:
                same(jb.load(tmp_path / "bad"), fit)
            except ValueError as error:
                assert "is damaged" in str(error)
                refused += 1
    assert refused > 300


def test_a_newer_edited_or_boastful_file_is_refused(saved, tmp_path):
    with np.load(saved[1]) as file:
        entries = dict(file)
    for change, message in [({"format_version": 99}, "newer"), ({"array_3": entries["array_3"] + 1}, "changed")]:
        np.savez(tmp_path / "bad.npz", **entries | change)
        with pytest.raises(ValueError, match=message):
            jb.load(tmp_path / "bad.npz")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(tmp_path / "bad.npz", "w") as archive:
        archive.writestr("format_version.npy", header.getvalue())
    with pytest.raises(ValueError, match="more than it holds"):
        jb.load(tmp_path / "bad.npz")


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def half(file, **_):
        file.write(b"PK")
        raise OSError("No space left")

    fit, path = saved
    monkeypatch.setattr(np, "savez", half)
    with pytest.raises(OSError, match="No space"):
        fit[0].save(path)
    assert jb.load(path).shape == fit.shape and len(list(path.parent.iterdir())) == 1


@slow(after=4)
@pytest.mark.parametrize(
    "basis",
    [
        jb.BSpline(knots=[3, 5, 5, np.nan], degree=2),
        jb.NaturalSpline(df=4),
        jb.PSpline(n_basis=7, boundary=(0, 10), periodic=True),
        jb.Linear(),
        jb.Polynomial(degree=4) + jb.Ridge(jb.TruncatedPower(knots=[4], degree=1)) + jb.PSpline(n_basis=6),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxbasis.FitWarning")
def test_scipy_gets_the_same_curve(basis):
    fit, x = jb.fit(basis, X, Y), np.linspace(-15, 25, 81)
    close(fit.to_scipy()(x), fit.predict(x), 1e-8)
    close(fit[1].to_scipy()(x), fit.predict(x)[1], 1e-8)


def test_scipy_gets_a_curve_far_from_zero(saved):
    close(saved[0].to_scipy()(X + 1e9), saved[0].predict(X + 1e9), 1e-6)


def test_what_scipy_cannot_hold_raises():
    with pytest.raises(ValueError, match="no form"):
        jb.fit(jb.Fourier(harmonics=1, period=3), X, Y).to_scipy()
    with pytest.raises(ValueError, match="Pick one"):
        jb.fit(jb.BSpline(df=6), *curves(own_x=True)).to_scipy()


def test_the_command_line_predicts_from_its_file_of_format_1(tmp_path):
    """Release 0.1.0 wrote it, and made these predictions. Never write it again."""
    points = [word for each in ("day=2024-01-10", "soil=sand", "hours=2") for word in ("--at", each)]
    assert (
        main(["predict", str(Path(__file__).parent / "cli" / "format_1.npz"), *points, "-o", str(tmp_path / "p.csv")])
        == 0
    )
    assert pd.read_csv(tmp_path / "p.csv", index_col="site")["prediction"].to_dict() == pytest.approx(
        {"south": 4.128958042190652, "north": 3.039985903382356}
    )
