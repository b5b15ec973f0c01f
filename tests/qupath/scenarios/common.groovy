import histobridge.bridge.BridgeException
import histobridge.bridge.Monitor
import histobridge.qupath.HistoBridge
import java.awt.geom.AffineTransform
import java.awt.image.BufferedImage
import java.util.concurrent.CancellationException
import qupath.lib.images.servers.ImageServers
import qupath.lib.images.servers.RotatedImageServer
import qupath.lib.images.servers.TransformedServerBuilder
import qupath.lib.images.servers.WrappedBufferedImageServer
import qupath.lib.io.PathIO
import qupath.lib.objects.hierarchy.DefaultTMAGrid
import qupath.lib.projects.ProjectIO
import qupath.lib.projects.Projects

// After a failed assertion, the thread with which QuPath watches its extensions would keep it running.
Thread.currentThread().uncaughtExceptionHandler = { thread, failure ->
    println "$failure at ${failure.stackTrace.findAll { it.fileName?.endsWith('.groovy') }}"
    System.exit(1)
}

outputDirectory = new File(System.getenv('FOLDER'))

def openServer(variable = 'SLIDE') { ImageServers.buildServer(new File(System.getenv(variable)).toURI()) }

def createImageData(server = openServer()) { new ImageData(server, ImageData.ImageType.BRIGHTFIELD_H_E) }

/** Creates a project with an entry of the slide for each of names. */
def createProject(names) {
    def project = Projects.createProject(new File(outputDirectory, 'project').tap { mkdir() }, BufferedImage)
    names.each { name -> project.addImage(openServer().builder).tap { imageName = name; saveImageData(createImageData()) } }
    project.tap { syncChanges() }
}

def calibrateImage(data, pixelUm = 0.5) {
    setPixelSizeMicrons(data, pixelUm, pixelUm, null)
    data
}

def listObjects(data) { data.hierarchy.getAllObjects(false).toList() }

def listClass(data, name) { listObjects(data).findAll { it.classification == name } }

def listTilPoints(data) { listClass(data, 'TIL').collect { [it.ROI.centroidX, it.ROI.centroidY] }.sort { it[0] * 1e6 + it[1] } }

def sumArea(data, name) { listClass(data, name).sum(0) { it.ROI.getArea() } }

def countObjects(data) { listObjects(data).countBy { isConfidence(it) ? 'confidence' : it.isTile() ? 'tile' : it.classification } }

def isConfidence(object) { object.isTile() && object.measurements.containsKey('Tissue confidence') }

def readConfidence(data) {
    listObjects(data).findAll { isConfidence(it) }.collectEntries { [[it.ROI.boundsX, it.ROI.boundsY], it.measurements['Tissue confidence']] }
}

def selectInside(data, name, detections) {
    def regions = listClass(data, name)
    detections.findAll { til -> regions.any { it.ROI.contains(til.ROI.centroidX, til.ROI.centroidY) } }
}

def createRectangle(x, y, width, height) { ROIs.createRectangleROI(x, y, width, height, ImagePlane.defaultPlane) }

def addAnnotation(data, roi, name = null) {
    def annotation = PathObjects.createAnnotationObject(roi)
    annotation.classification = name as String
    data.hierarchy.addObject(annotation)
    annotation
}

def scoreImage(data) { HistoBridge.til().score(data).first() }

def rescoreImage(data) { HistoBridge.til().rescore(data).first() }

def isStale(data) { HistoBridge.scores(data).any { it.stale() } }

def getTilCount(score) { score.figures()['sTIL: Count'] }

def getStromaArea(score) { score.figures()['sTIL: Stroma mm^2'] }

def saveAndReopen(data) {
    def file = new File(outputDirectory, 'saved.qpdata')
    PathIO.writeImageData(file, data)
    PathIO.readImageData(file.toPath(), data.server)
}

def exportObjects(objects, name) {
    PathIO.exportObjectsAsGeoJSON(new File(outputDirectory, "${name}.geojson"), objects, PathIO.GeoJsonExportOptions.FEATURE_COLLECTION)
}

def assertFails(String expected, Closure action) {
    try {
        action()
    } catch (BridgeException failure) {
        assert failure.message.contains(expected)
        return
    }
    assert false, "Expected a BridgeException that contains: $expected"
}
