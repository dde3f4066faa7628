import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxbasis as jb
from tests.oracles import close, curves

X, Y = curves(60)
CUBE = xr.DataArray(Y.T, {"time": X, "site": np.arange(60) + 100})
FRAME = pd.DataFrame(Y.T, index=X)


@pytest.mark.parametrize(
    ("x", "y"), [(CUBE.time, CUBE), (X, CUBE), (X / 2, CUBE), (FRAME.index, FRAME), (pd.Series(X / 2, X), FRAME)]
)
def test_a_square_labelled_array_is_never_fitted_along_the_wrong_axis(x, y):
    with pytest.raises(ValueError, match="last"):
        jb.fit(jb.BSpline(df=6), x, y)


@pytest.mark.parametrize(("x", "y"), [(CUBE.time, CUBE.T), (X, CUBE.T), (X, FRAME.T)])
def test_with_observations_last_it_is_fitted(x, y):
    close(jb.fit(jb.BSpline(df=6), x, y).aic, jb.fit(jb.BSpline(df=6), X, Y).aic)


def test_coordinates_must_agree():
    with pytest.raises(ValueError, match="different coordinates along 'time'"):
        jb.fit(jb.BSpline(df=6), CUBE.time, CUBE.T[:, ::-1])
