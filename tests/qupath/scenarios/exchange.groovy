// The command line's objects, imported, are recognized as HistoBridge's: the fingerprints agree.
def data = createImageData()
data.hierarchy.addObjects(PathIO.readObjects(new File(System.getenv('OBJECTS'))))
def imported = countObjects(data)
def result = rescoreImage(data)
assert result.figures()['sTIL: Regions edited'] == 0 && countObjects(data) == imported
assert result.density() == System.getenv('DENSITY') as double
assert scoreImage(data).figures() == result.figures() && countObjects(data) == imported + [confidence: readConfidence(data).size()]
exportObjects(listObjects(data), 'exported')
