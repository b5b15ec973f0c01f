"""What the digests of settings and slides depend on."""

import shutil

from histobridge.jobs.fingerprint import compute_image_stamp, compute_settings_digest
from histobridge.til.settings import TilSettings


def test_digest_depends_on_models_and_settings_but_not_on_the_machine(tmp_path):
    default_digest = compute_settings_digest(TilSettings())
    assert compute_settings_digest(TilSettings(threads=3, device="cpu", margin_um=250.0)) == default_digest
    assert compute_settings_digest(TilSettings(margin_um=251)) != default_digest
    digests = {default_digest}
    for weights in (b"1", b"2"):
        (tmp_path / "weights.safetensors").write_bytes(weights)
        digests.add(compute_settings_digest(TilSettings(cell_model=tmp_path)))
    assert len(digests) == 3


def test_stamp_changes_with_any_file_of_a_slide(tmp_path):
    (tmp_path / "s").mkdir()
    (tmp_path / "s.mrxs").write_bytes(b"same")
    (tmp_path / "s" / "Data0.dat").write_bytes(b"1")
    stamp = compute_image_stamp(tmp_path / "s.mrxs")
    (tmp_path / "s" / "Data0.dat").write_bytes(b"22")
    assert compute_image_stamp(tmp_path / "s.mrxs") != stamp


def test_stamp_ignores_the_files_of_another_slide(shared_data, tmp_path):
    def compute_stamps():
        return [compute_image_stamp(tmp_path / name) for name in ("a0.dcm", "s1.vms")]

    for name in ("a0.dcm", "a1.dcm"):
        shutil.copy(shared_data / "slide_formats" / "sm_image.dcm", tmp_path / name)
    (tmp_path / "s1.vms").write_bytes(b"[Virtual Microscope Specimen]\r\nImageFile=s1.jpg\r\n")
    (tmp_path / "s1.jpg").touch()
    stamps = compute_stamps()
    assert list(map(len, stamps)) == [2, 2]
    shutil.copy(shared_data / "slide_formats" / "small_dicom.dcm", tmp_path / "b.dcm")
    (tmp_path / "s10.jpg").touch()
    assert compute_stamps() == stamps
