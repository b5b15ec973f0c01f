// Scores stromal TILs in the whole image, or in each core if it is a TMA.
// Works with Run for project and `QuPath script`.
import histobridge.qupath.HistoBridge

HistoBridge.til()
    .wholeImage()
    // .set('margin_um', 250)  // Any setting of `histobridge til --help`, with _ for -
    .score(getCurrentImageData())
    .forEach { println it }
