"""`OutputDirectory`: a directory with a manifest of the files in it that a job owns."""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histobridge.core.errors import HistoBridgeError, Parameter, format_error
from histobridge.io.atomic import mark_for_removal, recover_interrupted_commit, stage_directory
from histobridge.io.checksums import compute_file_sha256

FORMAT_VERSION = 1
MANIFEST_KEY = "files"  # in the record's provenance
_CHOOSE_ANOTHER = ("choose another ", Parameter("output_directory"), ".")

type Record = dict[str, Any]
type Manifest = dict[str, str]  # SHA-256 as written, by file name; empty if unknown


@dataclass(frozen=True)
class OutputDirectory:
    """The files that `job` writes into `path`.

    The JSON file `record_name` names the job and holds the manifest. A file that the manifest does not list is never
    replaced or deleted. A listed file that was edited since is copied to a backup first. `file_names` are the files
    that the job always writes, besides the record.
    """

    path: Path
    job: str
    record_name: str
    file_names: Collection[str] = ()

    def check(self, extra_file_names: Collection[str] = ()) -> None:
        """Raise `HistoBridgeError` if `stage` would, so that a job fails before its work and not after it."""
        check_writable(self.path)
        recover_interrupted_commit(self.path, self.record_name)
        self._check_ownership([*self.file_names, *extra_file_names])

    @contextmanager
    def stage(self, record: Record) -> Iterator[Path]:
        """Yield a staging directory. On success its files and `record` replace those of the job's previous run.

        `record` is serialized on exit, so the caller may still add to it.
        """
        self.check()
        with stage_directory(self.path, self.record_name) as stage:
            yield stage
            manifest = {file.name: compute_file_sha256(file) for file in sorted(stage.iterdir())}
            self._check_ownership(manifest)
            previous_manifest = self.read_manifest()
            for file in self.path.glob("*"):  # not the manifest's own names, which could point anywhere
                if file.name in previous_manifest and file.is_file():
                    self._back_up_if_edited(file, previous_manifest[file.name], stage)
                    if file.name not in manifest:
                        mark_for_removal(stage, file.name)
            self._write_record(stage, record, manifest)

    def add_file(self, file_name: str, content: bytes) -> None:
        """Add a file to the existing output and its manifest, unless `file_name` exists."""
        with stage_directory(self.path, self.record_name) as stage:
            record = read_record(self.path / self.record_name)
            if record and not (self.path / file_name).exists():
                (stage / file_name).write_bytes(content)
                checksum = compute_file_sha256(stage / file_name)
                self._write_record(stage, record, self.read_manifest() | {file_name: checksum})

    def read_manifest(self) -> Manifest:
        """Return the files that the previous run wrote; none if there is no record."""
        record = read_record(self.path / self.record_name)
        if not record:
            return {}
        return get_manifest(record) or self._infer_manifest(record)

    def _infer_manifest(self, record: Record) -> Manifest:
        """Release 0.1.0 wrote no manifest. It wrote the record last, so a newer file was edited."""
        record_time_ns = (self.path / self.record_name).stat().st_mtime_ns
        manifest = {}
        for name in record.get("files", self.file_names):
            file = self.path / name
            is_unedited = file.is_file() and file.stat().st_mtime_ns <= record_time_ns
            manifest[name] = compute_file_sha256(file) if is_unedited else ""
        return manifest | (record["sha256"] if isinstance(record.get("sha256"), dict) else {})

    def _check_ownership(self, file_names: Collection[str]) -> None:
        record = read_record(self.path / self.record_name)
        if record.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise HistoBridgeError(f"{self.path} was written by a later HistoBridge; upgrade, or ", *_CHOOSE_ANOTHER)
        if record and record["job"] != self.job:
            raise HistoBridgeError(
                f"{self.path} holds a result of `{record['job']}`, which `{self.job}` would overwrite; ",
                *_CHOOSE_ANOTHER,
            )
        owned_names = {self.record_name, *self.read_manifest()} if record else set()
        for name in (*file_names, self.record_name):
            if name not in owned_names and os.path.lexists(self.path / name):
                raise HistoBridgeError(
                    f"{self.path / name} is not from an earlier run of `{self.job}` and would be overwritten; "
                    "move it, or ",
                    *_CHOOSE_ANOTHER,
                )

    def _back_up_if_edited(self, file: Path, written_checksum: str, stage: Path) -> None:
        checksum = compute_file_sha256(file)
        if checksum != written_checksum:
            self._back_up(file, f"{file.stem}-edited-{checksum[:8]}{file.suffix}", stage)

    def _back_up(self, file: Path, backup_name: str, stage: Path) -> None:
        """Backups are not in the manifest, so they belong to the user."""
        backup = self.path / backup_name
        if not backup.exists():
            shutil.copyfile(file, stage / backup_name)
        elif compute_file_sha256(backup) != compute_file_sha256(file):
            self._back_up(file, f"{backup.stem}-1{backup.suffix}", stage)

    def _write_record(self, stage: Path, record: Record, manifest: Manifest) -> None:
        provenance = {**record.get("provenance", {}), MANIFEST_KEY: manifest}
        text = json.dumps(record | {"provenance": provenance}, indent=2, allow_nan=False)
        (stage / self.record_name).write_text(text + "\n", encoding="utf-8")


def read_record(file: Path) -> Record:
    """Return the content of `file`, or an empty record if it does not exist or was not written by a job."""
    try:
        record = json.loads(file.read_bytes())
    except FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError:
        return {}
    except OSError as error:
        raise HistoBridgeError(format_error(error)) from error
    is_record = isinstance(record, dict) and "job" in record and not {"provenance", "format_version"}.isdisjoint(record)
    return record if is_record and isinstance(record.get("provenance", {}), dict) else {}


def get_manifest(record: Mapping[str, Any]) -> Manifest:
    """Return the manifest in `record`, which is empty for release 0.1.0."""
    return dict(record.get("provenance", {}).get(MANIFEST_KEY, {}))


def check_writable(directory: Path) -> None:
    existing_path = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        raise HistoBridgeError(f"{existing_path} is not a writable directory; ", *_CHOOSE_ANOTHER)
