// Detects cells and takes 160 measurements of each: in each selected annotation or core,
// or else in each TMA core, or else in the whole image.
import histobridge.qupath.HistoBridge

def useExistingCells = false  // true measures existing cells, such as those of Cell detection or StarDist

def job = HistoBridge.cells()
if (getSelectedObjects()) {
    job.selected()
} else if (getCurrentHierarchy().getTMAGrid()) {
    job.tmaCores()
}
def tables = useExistingCells ? job.measure(getCurrentImageData()) : job.detect(getCurrentImageData())
tables.forEach { println it }
