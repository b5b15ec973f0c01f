// Labels from an immunostain, and a project in which each image has one kind of label. Other tests reuse the project.
def project = createProject(['unreviewed', 'reviewed', 'restained', 'array'])
def (unreviewed, reviewed, restained, array) = project.imageList
def cropped = new TransformedServerBuilder(openServer('IHC')).crop(ImageRegion.createInstance(4, 4, openServer('IHC').width - 4, openServer('IHC').height - 4, 0, 0))
def ihcEntry = project.addImage(cropped.build().builder).tap { imageName = 'restained IHC' }
def editEntry = { entry, Closure edit -> entry.readImageData().with { data -> edit(data); entry.saveImageData(data) } }
def addPoints = { data, name, xy -> addAnnotation(data, ROIs.createPointsROI(xy.collect { new qupath.lib.geom.Point2(it[0], it[1]) }, ImagePlane.defaultPlane), name) }
editEntry(ihcEntry) { data ->
    data.imageType = ImageData.ImageType.BRIGHTFIELD_H_DAB
    addAnnotation(data, createRectangle(0, 0, 99, 99), 'Tumor')
}

// A rough outline that was scored is no label, and nor is anything of the model's.
editEntry(unreviewed) { data -> HistoBridge.til().within([addAnnotation(data, createRectangle(0, 0, 700, 700), 'Tumor')]).score(data) }
assertFails('marked as H-DAB') { HistoBridge.training().tissue(project, null, new File(outputDirectory, 'none').path) }
assertFails('No project is open') { HistoBridge.training().tissue(null, null, new File(outputDirectory, 'none').path) }

reviewed.metadata['Case ID'] = ' 007 '
editEntry(reviewed) { data ->
    scoreImage(data)
    listClass(data, 'TIL').take(3).eachWithIndex { til, index -> til.classification = ['stromal', 'Other', null][index] }
    def tumor = listClass(data, 'Tumor').first()
    tumor.ROI = RoiTools.union([tumor.ROI, createRectangle(0, 0, 200, 200)])
    addAnnotation(data, createRectangle(900, 900, 300, 300), 'Necrosis')
    addPoints(data, 'tils', [[50, 50], [90, 50]])
    addAnnotation(data, ROIs.createEllipseROI(300, 300, 20, 20, ImagePlane.defaultPlane), 'Epithelial')
    data.hierarchy.addObject(PathObjects.createDetectionObject(createRectangle(500, 500, 12, 12), getPathClass('TIL')))
}

array.metadata['Case ID'] = 'the block'
editEntry(array) { data ->
    def cores = [370d, 1100d].collect { x -> PathObjects.createTMACoreObject(x, 370d, 700d, false).tap { caseID = "core $x" } }
    data.hierarchy.setTMAGrid(DefaultTMAGrid.create(cores, 2))
    addAnnotation(data, createRectangle(200, 250, 1100, 200), 'Stroma')
}

restained.metadata['Patient'] = '8'
editEntry(restained) { data ->
    def first = scoreImage(data)
    def propose = { HistoBridge.ihc().propose(data, project, 'restained IHC') }
    assertFails('0 images called CD3') { HistoBridge.ihc().propose(data, project, 'CD3') }
    assertFails('has no proposals') { HistoBridge.ihc().accept(data) }
    propose()
    assert data.historyWorkflow.lastStep.script.endsWith(".propose(getCurrentImageData(), getProject(), 'restained IHC')")
    // The proposals lie on the stained cells, and change no score.
    def expectedPoints = new File(System.getenv('POSITIVE')).readLines().collect { it.split(' ')*.toDouble() }
    def proposedPoints = listClass(data, 'Proposed TIL').first().ROI.allPoints
    assert proposedPoints.size() > 0.8 * expectedPoints.size() && proposedPoints.count { point -> expectedPoints.any { point.distance(it[0], it[1]) < 6 } } > 0.9 * proposedPoints.size()
    assert !isStale(data) && rescoreImage(data).figures() == first.figures()

    def countsBefore = countObjects(data)
    propose()
    assert countObjects(data) == countsBefore && countsBefore['Proposed TIL'] == 1
    def keptPoints = ROIs.createPointsROI(proposedPoints.drop(5), ImagePlane.defaultPlane)
    listClass(data, 'Proposed TIL').first().ROI = keptPoints
    assertFails('proposals that you edited', propose)

    // Accepted proposals replace the model's TILs, and no cell counts twice.
    def area = listClass(data, 'Proposed Cells analyzed').first().ROI
    def countTilsInArea = { listClass(data, 'TIL').collectMany { it.ROI.allPoints }.count { area.contains(it.x, it.y) } }
    HistoBridge.ihc().accept(data)
    assert isStale(data) && !rescoreImage(data).stale() && countTilsInArea() == keptPoints.numPoints
    propose()
    HistoBridge.ihc().accept(data)
    assert countTilsInArea() == proposedPoints.size()
    scoreImage(data)
}
project.syncChanges()
