// The real window: both menu items, a changed setting, and Undo.
def qupath = openWindow()
def data = createImageData()
callOnFxThread {
    qupath.viewer.imageData = data
    data.hierarchy.selectionModel.selectedObject = addAnnotation(data, createRectangle(100, 100, 400, 400))
}
def runCommand = { String title, String buttonText, Closure fillDialog ->
    fireMenuItem "$title..."
    def pane = waitForButton(buttonText).scene.root
    callOnFxThread { pane.expanded = true }
    sleep 500
    callOnFxThread { fillDialog(pane) }
    pressButton buttonText
    waitUntil(title) { data.historyWorkflow.lastStep?.script?.contains(".${buttonText.toLowerCase()}(") && !isWindowOpen(title) }
}
def listCells = { data.hierarchy.cellObjects }

runCommand('Detect and measure cells', 'Detect') { }
assert listCells().size() > 100 && listCells().every { it.measurementList.size() == 160 && it.parent.isAnnotation() }
// A decimal comma is read as one.
runCommand('Measure existing cells', 'Measure') { it.lookup('#smoothing_um').text = '25,0' }
assert listCells().every { it.measurements['Smoothed: 25 µm: Nearby detection counts'] >= 0 }
2.times { callOnFxThread { qupath.undoRedoManager.undoOnce() } }
assert listCells().isEmpty()
