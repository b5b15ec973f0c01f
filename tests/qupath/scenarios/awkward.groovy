// Edge cases of outlines, names and images.
def createPolygon = { corners -> ROIs.createPolygonROI(corners.collect { new qupath.lib.geom.Point2(it[0], it[1]) }, ImagePlane.defaultPlane) }
def scoreWithin = { data, outline -> HistoBridge.til().within([addAnnotation(data, outline)]).score(data).first() }

// A self-intersecting outline equals the union of its lobes, as a scope and as a region.
def bowTie = createPolygon([[0, 0], [1400, 1400], [1400, 0], [0, 1400]])
def lobes = RoiTools.union([createPolygon([[0, 0], [700, 700], [0, 1400]]), createPolygon([[1400, 0], [1400, 1400], [700, 700]])])
def (data, reference) = [createImageData(), createImageData()]
assert scoreWithin(data, bowTie).figures() == scoreWithin(reference, lobes).figures() && listTilPoints(data).size() > 20
(data, reference) = [createImageData(), createImageData()]
addAnnotation(data, bowTie, 'Ignore*')
addAnnotation(reference, lobes, 'Ignore*')
assert scoreImage(data).figures() == scoreImage(reference).figures()

// Every outline that HistoBridge creates or reports is valid in QuPath.
assert listObjects(data).findAll { it.metadata['HistoBridge'] }.every { it.ROI.geometry.valid }
def reportedObjects = HistoBridge.til().report(data, outputDirectory.path).first().resolveSibling('objects.geojson')
assert PathIO.readObjects(reportedObjects).findAll { it.isAnnotation() }.size() == data.hierarchy.annotationObjects.size()

// An annotation far larger than the image contains all its cells; one outside the image is rejected.
def plainData = createImageData()
def wholeImageScore = scoreImage(plainData)
data = createImageData()
assert getTilCount(scoreWithin(data, createRectangle(-50000, -50000, 200000, 200000))) == getTilCount(wholeImageScore) && listTilPoints(data) == listTilPoints(plainData)
def smallData = calibrateImage(createImageData(new TransformedServerBuilder(openServer()).crop(ImageRegion.createInstance(0, 0, 500, 500, 0, 0)).build()))
def countCellsIn = { outline -> HistoBridge.cells().within([addAnnotation(smallData, outline)]).detect(smallData).first().cells().size() }
assert countCellsIn(createRectangle(-50000, -50000, 200000, 200000)) == HistoBridge.cells().detect(smallData).first().cells().size()
assert smallData.hierarchy.cellObjects.size() > 100
assertFails('lies outside') { scoreWithin(createImageData(), createRectangle(5000, 5000, 3000, 3000)) }
assertFails('lies outside') { countCellsIn(createRectangle(5000, 5000, 3000, 3000)) }

// Cores with blank or duplicate names keep their own metrics, under unique names.
data = createImageData()
def cores = [[370, 370], [1100, 370], [370, 1100], [1100, 1100]].withIndex().collect { center, index ->
    PathObjects.createTMACoreObject(center[0] as double, center[1] as double, 720d - 40 * index, false)
}
data.hierarchy.setTMAGrid(DefaultTMAGrid.create(cores, 2))
[cores, ['A-1', '', 'a-1 ', 'B-2']].transpose().each { core, name -> core.name = name }
def scores = HistoBridge.til().tmaCores().score(data)
assert scores*.name() == ['A-1 (row 1, column 1)', 'Core (row 1, column 2)', 'a-1 (row 2, column 1)', 'B-2']
assert scores*.parent() == cores && scores.collect { getStromaArea(it) }.unique().size() == 4
assert HistoBridge.til().report(data, outputDirectory.path).toSet().size() == 4

// Other stains are rejected with the reason, and nothing changes.
[BRIGHTFIELD_H_DAB: 'marked as H-DAB', FLUORESCENCE: 'marked as fluorescence'].each { type, reason ->
    def otherStain = new ImageData(openServer(), ImageData.ImageType.valueOf(type))
    assertFails(reason) { scoreImage(otherStain) }
    assertFails(reason) { HistoBridge.cells().detect(otherStain) }
    assert otherStain.hierarchy.isEmpty()
}

// A requested GPU never falls back to the CPU.
assertFails('is not available') { HistoBridge.til().set('device', 'cuda:99').score(createImageData()) }
