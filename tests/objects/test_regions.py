"""Region fingerprints."""

import numpy as np
import shapely

from histobridge.objects import Region


def test_fingerprint_distinguishes_model_edited_and_user_regions():
    polygon = shapely.box(1e5, 0, 1e5 + 50.25, 50) - shapely.box(1e5 + 9, 9, 1e5 + 20, 20)
    fingerprint = Region("Tumor", polygon).compute_fingerprint()
    round_tripped = shapely.transform(polygon.normalize().reverse(), lambda xy: xy.astype(np.float32).astype(float))
    assert Region.from_fingerprint("Tumor", round_tripped, fingerprint).origin == "model"
    assert Region.from_fingerprint("Stroma", polygon, fingerprint).origin == "edited"
    assert Region.from_fingerprint("Tumor", polygon | shapely.box(1e5, 0, 1e5 + 60, 5), fingerprint).origin == "edited"
    assert Region.from_fingerprint("Tumor", polygon, None).origin == "user"
