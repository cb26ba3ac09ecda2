import numpy as np
import pytest

from lungkit.noise import add_impulses

GRAY = np.full((200, 200), 0.5)


def test_share_and_salt_set_the_impulse_rates():
    noisy = add_impulses(GRAY, 0.4, salt=0.25)
    assert [np.mean(noisy == 0), np.mean(noisy == 1)] == pytest.approx([0.3, 0.1], abs=0.01)


def test_larger_share_replaces_a_superset_of_the_pixels():
    sparse, dense = add_impulses(GRAY, 0.1), add_impulses(GRAY, 0.5)
    np.testing.assert_array_equal(sparse[sparse != 0.5], dense[sparse != 0.5])


@pytest.mark.parametrize(("share", "salt"), [(-0.1, 0.5), (20, 0.5), (np.nan, 0.5), (0.1, 2)])
def test_invalid_probability_is_rejected(share, salt):
    with pytest.raises(ValueError, match="between 0 and 1"):
        add_impulses(GRAY, share, salt=salt)
