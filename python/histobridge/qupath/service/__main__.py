"""The entry point that the extension starts: `python -m histobridge.qupath.service`."""

from histobridge.qupath.service.server import main

main()
