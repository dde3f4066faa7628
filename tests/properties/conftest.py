import numpy as np
import pytest


@pytest.fixture
def checked():
    """A property that skips doubtful datasets would pass if every fit failed. So it reports which it really checks.

    `checked(mask)` gives the positions that are set, and most of all the masks' entries must be.
    """
    masks = []

    def note(mask, among=True):
        masks.extend(np.asarray(mask)[np.broadcast_to(among, len(mask))])
        return np.flatnonzero(mask & among)

    yield note
    assert len(masks) >= 40 and np.mean(masks) > 0.5, f"Only {sum(masks)} of {len(masks)} datasets were checked."
