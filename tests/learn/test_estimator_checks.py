from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin

ESTIMATORS = [
    getattr(nearkin, name)()
    for name in nearkin.__all__
    if hasattr(getattr(nearkin, name), "get_params")
]


def expected_failures(estimator):
    """The same as scikit-learn expects of its own classes."""
    if isinstance(estimator, nearkin.KMeans):
        reason = "repeating rows changes which ones the seeding draws"
        return {
            f"check_sample_weight_equivalence_on_{kind}_data": reason
            for kind in ("dense", "sparse")
        }
    return {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
