// Makes a project of two images, each with an outline and a TMA core, for the scripts to run on.
def project = Projects.createProject(outputDirectory, BufferedImage)
2.times { index ->
    def data = createImageData()
    addAnnotation(data, createRectangle(0, 0, 740, 740))
    data.hierarchy.setTMAGrid(DefaultTMAGrid.create([PathObjects.createTMACoreObject(1120d, 1120d, 700d, false)], 1))
    def entry = project.addImage(data.server.builder)
    entry.imageName = "image $index"
    entry.saveImageData(data)
}
project.syncChanges()
