import numpy as np
import pytest

from nearkin import KMeans, sklearn_internals


def test_scikit_learn_still_checks_parameters_and_weights_for_us():
    assert sklearn_internals.parameter_names(KMeans) == sorted(KMeans().get_params())
    with pytest.raises(ValueError, match="'n_clusters' parameter of KMeans"):
        sklearn_internals.check_constraints(KMeans(0))
    with pytest.raises(ValueError, match="shape"):
        sklearn_internals.check_sample_weight([1, 2], np.ones((3, 1)))
