"""The few values that are worked out without SciPy agree with SciPy's."""

import numpy as np
import pytest
from scipy import stats

from jaxbasis.inference.tails import t_critical, t_tail

DF = np.array([0.5, 1, 2.3, 7, 41, 1000, 99_999, np.inf])


@pytest.mark.parametrize("level", [1e-6, 0.5, 0.95, 0.999, 1 - 1e-12])
def test_critical_values(level):
    np.testing.assert_allclose(t_critical(level, DF), stats.t.isf((1 - level) / 2, DF), rtol=1e-9)


@pytest.mark.parametrize("df", DF)
def test_tails(df):
    t = np.array([0, 1e-9, -0.3, 1, 1.7, 1.75, 2, -5, 30, 1e8, np.inf, np.nan])
    np.testing.assert_allclose(t_tail(t, df), 2 * stats.t.sf(abs(t), df), rtol=1e-9)
