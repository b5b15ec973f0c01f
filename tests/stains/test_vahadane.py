import numpy as np
import pytest

from histobridge.stains.vahadane import StainProfile, normalize_stains


def create_stained_image(vectors, strengths):
    """Return the image, and `vectors` with unit length."""
    rng = np.random.default_rng(0)
    amounts = rng.uniform(0.4, 1.5, (200, 200, 2)) * rng.choice([[1, 0], [0, 1], [0, 0], [0.4, 0.4]], (200, 200))
    vectors = np.divide(vectors, np.linalg.norm(vectors, axis=1, keepdims=True))
    return np.rint(255 * np.exp(-(amounts * strengths) @ vectors)).astype(np.uint8), vectors


def test_stains_are_recovered_and_normalized_to_the_reference():
    source, vectors = create_stained_image([[0.55, 0.75, 0.35], [0.1, 0.95, 0.25]], [1.3, 0.6])
    reference, _ = create_stained_image([[0.7, 0.65, 0.25], [0.25, 0.8, 0.55]], [0.8, 1])
    assert ((StainProfile.estimate(source).matrix * vectors).sum(1) > np.cos(np.radians(5))).all()
    result = normalize_stains(source, StainProfile.estimate(source), StainProfile.estimate(reference))
    assert np.abs(result - reference.astype(float)).mean() < 3 < 15 < np.abs(source - reference.astype(float)).mean()


@pytest.mark.parametrize("color", [(255, 255, 255), (0, 0, 0), (200, 90, 160), (120, 120, 120)])
def test_uniform_image_becomes_white_only_if_it_was_white(color):
    pixels = np.full((40, 40, 3), color, np.uint8)
    result = normalize_stains(pixels, StainProfile.estimate(pixels), StainProfile())
    assert (result == 255).all() == (color == (255, 255, 255))


def test_color_beyond_hematoxylin_gets_no_negative_eosin():
    blue = np.array([[[30, 70, 200]]], np.uint8)
    density = -np.log(normalize_stains(blue, StainProfile(), StainProfile(amounts=(1.9, 3)))[0, 0] / 255)
    assert density / np.linalg.norm(density) == pytest.approx(StainProfile().hematoxylin, abs=0.02)
