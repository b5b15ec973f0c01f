// Imports and exports that users make by mistake. The test rescores each exported file on the command line.
def density = System.getenv('DENSITY') as double
def importObjects = { data -> data.tap { hierarchy.addObjects(PathIO.readObjects(new File(System.getenv('OBJECTS')))) } }

// An import keeps the settings of its run, which are not the defaults.
def data = importObjects(createImageData())
exportObjects(listObjects(data), 'imported')
exportObjects(data.hierarchy.annotationObjects, 'annotations')
exportObjects(listObjects(importObjects(data)), 'imported_twice')
assert rescoreImage(data).density() == density && !isStale(data)
exportObjects(listObjects(data), 'rescored')

// Deleting all detections does not give a score of 0.
data.hierarchy.removeObjects(data.hierarchy.detectionObjects, true)
assert Math.abs(rescoreImage(data).density() / density - 1) < 0.01

// Objects of another slide, or of another pixel size, give no score.
def shifted = new BufferedImage(data.server.width, data.server.height, BufferedImage.TYPE_INT_RGB)
shifted.createGraphics().drawImage(data.server.readRegion(1, 0, 0, shifted.width, shifted.height), 40, 40, null)
assertFails('was not made on') { rescoreImage(importObjects(calibrateImage(createImageData(new WrappedBufferedImageServer('other', shifted))))) }
assertFails('correct Pixel width') { rescoreImage(importObjects(calibrateImage(createImageData(), 0.4))) }

// The class of a scored annotation is only a label, in an export too.
data = createImageData()
def outline = addAnnotation(data, createRectangle(0, 0, 740, 740), 'Tumor')
new File(outputDirectory, 'annotation_density.txt').text = HistoBridge.til().within([outline]).set('margin_um', 80).score(data)[0].density()
exportObjects(listObjects(data), 'one_annotation')
HistoBridge.til().within([addAnnotation(data, createRectangle(760, 0, 740, 740))]).score(data)
exportObjects(listObjects(data), 'two_annotations')
