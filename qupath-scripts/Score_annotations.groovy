// Scores stromal TILs in each selected annotation, or else in each one of the class below.
import histobridge.qupath.HistoBridge

def outlineClass = null  // Unclassified. Or a name, such as 'Region*'

def outlines = getSelectedObjects() ?: getAnnotationObjects().findAll {
    it.classification == outlineClass && it.ROI.isArea()
}
HistoBridge.til()
    .within(outlines)
    .score(getCurrentImageData())
    .forEach { println it }
