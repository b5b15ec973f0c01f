// Scores stromal TILs in each TMA core that is not marked as missing.
// Make the grid first, with TMA > TMA dearrayer. The measurements are in Measure > Show TMA measurements.
import histobridge.qupath.HistoBridge

HistoBridge.til()
    .tmaCores()
    .score(getCurrentImageData())
    .forEach { println it }
