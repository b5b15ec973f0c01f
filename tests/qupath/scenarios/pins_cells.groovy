// PINS-M takes the measurements that a core has if their settings match, and else measures for itself.
def project = ProjectIO.loadProject(new File(System.getenv('PROJECT')), BufferedImage)
def model = System.getenv('MODEL')
def data = project.imageList[0].readImageData()
def core = data.hierarchy.TMAGrid.TMACoreList[1]
def predictPatchScores = {
    HistoBridge.pins().model(model).within([core]).predict(data)
    core.childObjects.findAll { it.isTile() }.collect { it.measurements['PINS score'] }
}
def listCells = { listObjects(data).findAll { it.isCell() } }
def readMeasurements = { listCells().collectEntries { [it.ID, it.measurements.toString()] } }

def pythonScores = predictPatchScores()
assert listCells().isEmpty()
HistoBridge.cells().within([core]).detect(data)
def measurementsBefore = readMeasurements()
def qupathScores = predictPatchScores()
assert qupathScores != pythonScores && [qupathScores, pythonScores].transpose().every { Math.abs(it[0] - it[1]) < 0.05 }
assert HistoBridge.cells().table(data, core).reused() && readMeasurements() == measurementsBefore
HistoBridge.cells().within([core]).set('smoothing_um', 25).detect(data)
assert predictPatchScores() == pythonScores
