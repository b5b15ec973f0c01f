import subprocess
import sys


def test_tuned_process_exits_with_empty_stderr():
    """timm loads Triton, which reports its objects as leaked if they outlive the interpreter."""
    code = "from histobridge.core.process import tune_process; tune_process(); import timm"
    process = subprocess.run([sys.executable, "-W", "ignore", "-c", code], capture_output=True, text=True, check=True)
    assert process.stderr == ""


def test_tuned_process_sends_no_hub_telemetry(monkeypatch):
    for name in ("HF_HUB_DISABLE_TELEMETRY", "DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.delenv(name, raising=False)
    code = (
        "from histobridge.core.process import tune_process; tune_process(); "
        "from huggingface_hub import constants; print(constants.HF_HUB_DISABLE_TELEMETRY)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
