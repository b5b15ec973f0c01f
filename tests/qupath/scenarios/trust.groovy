// Quality warnings: artifacts, lymphoid aggregates, and another stain.
def data = createImageData(openServer('MARKED_SLIDE'))
def first = scoreImage(data)
def artifacts = listClass(data, 'Ignore*')
assert artifacts.any { it.ROI.contains(750, 700) } && artifacts.every { !it.locked && it.metadata['HistoBridge'] }
assert first.figures()['sTIL: Artefact share'] > 0.1 && first.figures()['sTIL: Regions edited'] == 0
assert first.status().contains('left out as Ignore*') && !listClass(data, 'Scored stroma').any { it.ROI.contains(750, 700) }
assert rescoreImage(data).figures() == first.figures() && scoreImage(data).figures() == first.figures()

// An artifact that loses its class is dismissed, in a new run too.
listClass(data, 'Ignore*').each { it.pathClass = null }
assert isStale(data) && rescoreImage(data).figures()['sTIL: Ignored mm^2'] == 0
assert scoreImage(data).figures()['sTIL: Ignored mm^2'] == 0 && listClass(data, 'Ignore*').isEmpty()

// Aggregates are recreated by each run, never duplicated, and count until they are ignored.
data = createImageData()
scoreImage(data)
data.hierarchy.removeObjects(listClass(data, 'TIL'), true)
addAnnotation(data, createRectangle(100, 100, 1200, 1200), 'Stroma')
addAnnotation(data, createRectangle(0, 0, 1400, 1400), 'Tumor bed')
def follicle = [400..1000, 400..1000]*.step(18).combinations().collect { x, y -> new qupath.lib.geom.Point2(x, y) }
addAnnotation(data, ROIs.createPointsROI(follicle, ImagePlane.defaultPlane), 'TIL')
def flagged = rescoreImage(data)
assert flagged.figures()['sTIL: Lymphoid aggregates'] == 1 && getTilCount(flagged) == follicle.size() && !isStale(data)
assert rescoreImage(data).figures() == flagged.figures() && listClass(data, 'Lymphoid aggregate').size() == 1
listClass(data, 'Lymphoid aggregate').first().classification = 'Ignore*'
assert isStale(data)
assert getTilCount(rescoreImage(data)) < 0.1 * follicle.size() && listClass(data, 'Lymphoid aggregate').isEmpty()

// An immunostain that the Image tab calls H&E is not scored, whatever is drawn on it.
data = createImageData(openServer('GREY_SLIDE'))
assert scoreImage(data).status().startsWith('not scored: The image does not look like H&E') && listObjects(data).isEmpty()
assert rescoreImage(data).status().contains('H&E')
addAnnotation(data, createRectangle(0, 0, 300, 700), 'Tumor')
addAnnotation(data, createRectangle(300, 0, 400, 700), 'Stroma')
assert rescoreImage(data).density().isNaN() && scoreImage(data).status().contains('H&E')
assert HistoBridge.til().set('check_stain', false).score(data).first().status().startsWith('scored')
