// The confidence map equals the command line's, and stays through a review, a reopening and a report.
def readStoredConfidence = { File file ->
    def stored = new com.google.gson.Gson().fromJson(file.getText('UTF-8'), Map).histobridge.confidence
    def tiles = [:]
    stored.values.eachWithIndex { values, row -> values.eachWithIndex { value, column ->
        if (value != null) tiles[[stored.corner_px[0] + column * stored.tile_px[0], stored.corner_px[1] + row * stored.tile_px[1]]] = value
    } }
    tiles
}
def expected = readStoredConfidence(new File(System.getenv('OBJECTS')))
def hasExpectedConfidence = { data ->
    countObjects(data).confidence == expected.size() && readConfidence(data).every { corner, value -> Math.abs(value - expected[corner]) < 1e-6 }
}
def data = createImageData()
def first = scoreImage(data)
assert expected.size() > 40 && hasExpectedConfidence(data)
assert first.figures()['sTIL: Estimated %'] == System.getenv('PERCENT') as double && !first.figures().containsKey('sTIL: Calibrated %')
addAnnotation(data, createRectangle(0, 0, 700, 700), 'Ignore*')
rescoreImage(data)
data = saveAndReopen(data)
assert hasExpectedConfidence(data)
def report = HistoBridge.til().report(data, outputDirectory.path).first()
assert readStoredConfidence(report.resolveSibling('objects.geojson').toFile()) == expected
scoreImage(data)
assert hasExpectedConfidence(data)

// A lab's calibration replaces the estimate.
def calibration = new File(outputDirectory, 'calibration.json')
calibration.text = '{"format_version": 1, "densities_per_mm2": [0, 50000], "percents": [0, 50], "cases": 40, "cross_validated_error_pct": 5}'
def calibratedScore = HistoBridge.til().set('calibration', calibration.path).rescore(data).first()
assert Math.abs(calibratedScore.figures()['sTIL: Calibrated %'] - calibratedScore.density() / 1000) < 1e-6
assert calibratedScore.toString().contains("your lab's calibration") && !data.hierarchy.rootObject.measurements.containsKey('sTIL: Estimated %')
