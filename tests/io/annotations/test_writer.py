"""Writing objects as GeoJSON."""

import pytest

from histobridge import HistoBridgeError, write_objects
from histobridge.objects import Objects


def test_missing_directory_raises_histobridge_error(tmp_path):
    with pytest.raises(HistoBridgeError, match=r"objects\.geojson: .*check the path"):
        write_objects(tmp_path / "missing" / "objects.geojson", Objects())
