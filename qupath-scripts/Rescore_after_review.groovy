// Updates every score of the image from its regions and TILs in their current state.
import histobridge.qupath.HistoBridge

HistoBridge.til()
    .rescore(getCurrentImageData())
    .forEach { println it }
