"""Windows's refusal to rename or delete a file that another program has open, on any system."""

import math
import os
from pathlib import Path

from histobridge.io import atomic


def lock_file(monkeypatch, file_name, failure_count=math.inf, timeout_s=atomic.FILE_LOCK_TIMEOUT_S):
    """Make each operation on a file called `file_name`, or on a directory with one, fail `failure_count` times."""

    def patch_operation(operation_name):
        operation, failures = getattr(os, operation_name), []

        def run_unless_locked(*paths, **options):
            is_locked = any(Path(path).name == file_name or (Path(path) / file_name).exists() for path in paths)
            if is_locked and options.get("dir_fd") is None and len(failures) < failure_count:
                failures.append(paths)
                raise PermissionError(13, "Access is denied", str(paths[0]))
            return operation(*paths, **options)

        monkeypatch.setattr(os, operation_name, run_unless_locked)

    monkeypatch.setattr(atomic, "FILE_LOCK_TIMEOUT_S", timeout_s)
    for operation_name in ("rename", "replace", "unlink"):
        patch_operation(operation_name)
