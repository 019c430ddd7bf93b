import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_predict

from lcrc_dist import CRC
from lcrc_dist.classifiers.calibration import apply_calibration, fit_calibration


@pytest.mark.parametrize(("class_count", "method"), [(2, "sigmoid"), (4, "temperature")])
def test_probabilities_equal_those_of_scikit_learn(class_count, method):
    X, y = make_classification(300, n_informative=8, n_classes=class_count, weights=None, random_state=0)
    y = np.array(list("abcd"))[y]
    expected = CalibratedClassifierCV(CRC(), method=method, ensemble=False).fit(X, y).predict_proba(X)
    scores = cross_val_predict(CRC(), X, y, method="decision_function")
    calibration = fit_calibration(scores, y, np.unique(y))
    actual = apply_calibration(CRC().fit(X, y).decision_function(X), *calibration)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_class_may_be_absent_from_the_held_out_samples():
    # The larger score is right in 3 of 4 samples, so the maximum likelihood probability is 3/4.
    scores = np.array([[1.0, 0, -99]] * 4)
    calibration = fit_calibration(scores, np.array([0, 0, 0, 1]), np.arange(3))
    np.testing.assert_allclose(apply_calibration(scores, *calibration)[0], [0.75, 0.25, 0], atol=1e-4)
