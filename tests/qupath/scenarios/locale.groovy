// Another locale, with non-Latin characters in the paths of the project, the slide and Python.
HistoBridge.python() // QuPath sets its own locale when its preferences load.
Locale.default = Locale.forLanguageTag(System.getenv('LANGUAGE_TAG'))
assert String.format('%.1f', 0.5d) == '0,5' || !System.getenv('JAVA_HOME')

def entry = createProject(['İlk görüntü']).imageList.first()
def data = entry.readImageData()
def first = HistoBridge.til().set('min_tumor_fraction', 0.01).score(data).first()
assert first.density() == System.getenv('DENSITY') as double
assert data.historyWorkflow.lastStep.script.contains("'min_tumor_fraction', 0.01)")
assert HistoBridge.til().report(data, new File(outputDirectory, 'Отчёт').path).first().toFile().isFile()

// The Turkish lower case of TIL and Ignore* has a dotless i.
def spot = listClass(data, 'Scored stroma').first().ROI.geometry.buffer(-8).interiorPoint
addAnnotation(data, ROIs.createPointsROI(spot.x, spot.y, ImagePlane.defaultPlane), 'til')
assert getTilCount(rescoreImage(data)) == getTilCount(first) + 1
addAnnotation(data, createRectangle(0, 0, 700, 1500), 'IGNORE*')
assert getStromaArea(rescoreImage(data)) < 0.7 * getStromaArea(first)

def table = HistoBridge.cells().within([addAnnotation(data, createRectangle(900, 200, 300, 300))]).detect(data).first()
assert table.cells().size() > 50 && table.names().every { name -> table.cells().any { !it.measurements[name].isNaN() } }
entry.saveImageData(data)
