"""The release's catalog entry. Needs no QuPath."""

import json
import runpy
from pathlib import Path

import pytest

from histobridge import __version__
from histobridge.qupath.install.discovery import SUPPORTED_VERSIONS
from histobridge.qupath.install.jar import JAR_NAME

write_catalog = runpy.run_path(str(Path(__file__).parents[3] / "extension" / "catalog.py"))["write_catalog"]
REPOSITORY = "https://example.org/owner/name"


def test_catalog_refers_to_the_jar_of_its_own_release(tmp_path):
    (tmp_path / JAR_NAME).touch()
    write_catalog(REPOSITORY, f"v{__version__}", tmp_path)
    (extension,) = json.loads((tmp_path / "catalog.json").read_bytes())["extensions"]
    assert (extension["homepage"], extension["author"]) == (REPOSITORY, "owner")
    assert extension["releases"] == [
        {
            "name": f"v{__version__}",
            "main_url": f"{REPOSITORY}/releases/download/v{__version__}/{JAR_NAME}",
            "version_range": {"min": "v{}.{}.0".format(*min(SUPPORTED_VERSIONS))},
        }
    ]


def test_tag_that_is_not_the_version_is_refused(tmp_path):
    (tmp_path / JAR_NAME).touch()
    with pytest.raises(SystemExit, match="the package's version"):
        write_catalog(REPOSITORY, "v99.0.0", tmp_path)
    assert not (tmp_path / "catalog.json").exists()
