// Measures the outlines in NUCLEI with QuPath's commands, and writes the cells with their values.
def data = calibrateImage(createImageData(), System.getenv('PIXEL_UM') as double)
data.hierarchy.addObjects(PathIO.readObjects(new File(System.getenv('NUCLEI'))))
def table = HistoBridge.cells().measure(data)[0]
PathIO.exportObjectsAsGeoJSON(new File(outputDirectory, 'cells.geojson'), table.cells(), PathIO.GeoJsonExportOptions.FEATURE_COLLECTION)
