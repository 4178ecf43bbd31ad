import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.neighbors import KernelDensity
from sklearn.svm import OneClassSVM

from forte_ray.detection.detectors import Detector


@pytest.fixture
def rows():
    """Training rows in two clusters and test rows, as given and standardised."""
    random = np.random.default_rng(0)
    train = random.normal(size=(600, 4)) @ random.normal(size=(4, 4)) + 30 * random.integers(2, size=(600, 1))
    test = train[:50] + random.normal(size=(50, 4))
    return train, test, *((x - train.mean(0)) / train.std(0) for x in (train, test))


def test_margin_by_hand():
    # For each of two encoders: the Mahalanobis distance, that to neighbours, and that to the centre.
    e = np.e
    detector = Detector.fit("margin", np.array([[1, 1, 1, 1, 1, 1], [e**2, e, 1, e**4, e, 1]]), seed=0)
    scores = detector.score(np.array([[e**3, 3, 4, e**2, 4, 3], [e**-9, 3 * e**2, 4, e**6, 4 * e**2, 3]]))
    assert scores.tolist() == pytest.approx([2 + 0 + 2 * 0, -3 + 2 + 2 * (3 - 1)])


def test_kde_is_scikit_learns(rows):
    train, test, z_train, z_test = rows
    expected = -KernelDensity(bandwidth="scott").fit(z_train).score_samples(z_test)
    np.testing.assert_allclose(Detector.fit("kde", train, 0).score(test), expected, rtol=1e-5)


def test_ocsvm_is_scikit_learns(rows):
    train, test, z_train, z_test = rows
    expected = -np.log(OneClassSVM(nu=0.1, gamma=1 / 4).fit(z_train).score_samples(z_test))
    np.testing.assert_allclose(Detector.fit("ocsvm", train, 0).score(test), expected, rtol=1e-5)


def test_gmm_finds_two_clusters_and_scores_their_density(rows):
    train, test, z_train, z_test = rows
    clusters = [z_train[z_train[:, 0] < 0], z_train[z_train[:, 0] > 0]]
    density = sum(
        len(z) / 600 * multivariate_normal(z.mean(0), np.cov(z.T, ddof=0) + 0.3 * np.eye(4)).pdf(z_test)
        for z in clusters
    )
    np.testing.assert_allclose(Detector.fit("gmm", train, 0).score(test), -np.log(density), atol=0.01)
