// Prints every score of the image, and flags those whose inputs changed as stale.
// Needs no Python. Run it before exporting measurements if a script has changed regions or TILs.
import histobridge.qupath.HistoBridge

HistoBridge.scores(getCurrentImageData()).forEach { println it }
