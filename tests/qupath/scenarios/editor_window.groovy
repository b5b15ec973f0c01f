// The real window: a script from the menu, through the script editor's Run for project.
def project = createProject(['one', 'two'])
def qupath = openWindow()
callOnFxThread { qupath.project = project }
fireMenuItem 'Score whole image'
def editor = waitUntil('the editor') { qupath.scriptEditor.currentScriptTab?.editorControl?.text?.contains('.wholeImage()') ? qupath.scriptEditor : null }
Platform.runLater { editor.runProjectScriptAction.handle(new javafx.event.ActionEvent()) }
def images = waitUntil('the choice of images') { findNodes('.list-selection-view').find() }
callOnFxThread { images.targetItems.setAll(project.imageList) }
pressButton 'OK'
waitUntil('the run') { editor.currentScriptTab.consoleControl.text.count('sTILs per mm') == 2 && !isWindowOpen('Batch script') }
assert project.imageList.every { HistoBridge.scores(it.readImageData()).first().status().startsWith('scored') }
