// A job of Python's registry that has no Java class: from a script, replayed, and in a project batch.
assertFails('tissue') { HistoBridge.job('unknown').run(createImageData()) }
assertFails('use HistoBridge.til()') { HistoBridge.job('til') }
assert HistoBridge.job('tissue').describe().settings()*.name().contains('tissue_model')

def data = createImageData()
def result = HistoBridge.job('tissue').run(data).first()
def root = data.hierarchy.rootObject
assert Math.abs(sumArea(data, 'Tumor') * 0.25e-6 / result.figures()['Tissue: Tumor mm^2'] - 1) < 0.01
assert root.measurements['Tissue: Tumor mm^2'] == result.figures()['Tissue: Tumor mm^2']
assert root.measurements['Tissue: Warnings'] == result.warnings().size() && listClass(data, 'Stroma').every { !it.locked }

def (counts, script) = [countObjects(data), data.historyWorkflow.lastStep.script]
data = saveAndReopen(data)
def isResultStale = { HistoBridge.scores(data); data.hierarchy.rootObject.measurements['Tissue: Stale'] == 1 }
assert !isResultStale()
def shell = new GroovyShell(this.class.classLoader, new Binding(getCurrentImageData: { data }))
assert shell.evaluate(script)*.figures() == [result.figures()] && countObjects(data) == counts

// The sTIL job replaces these regions with its own, which the tissue job then does not overwrite.
def (tumorArea, expectedScore) = [sumArea(data, 'Tumor'), scoreImage(createImageData())]
assert scoreImage(data).figures() == expectedScore.figures() && sumArea(data, 'Tumor') == tumorArea && isResultStale()
assertFails('regions from another job') { HistoBridge.job('tissue').run(data) }

def entry = createProject(['TMA']).imageList.first()
data = entry.readImageData()
def cores = [370d, 1100d].collect { x -> PathObjects.createTMACoreObject(x, 370d, 700d, false).tap { name = "core $x" } }
data.hierarchy.setTMAGrid(DefaultTMAGrid.create(cores, 2))
entry.saveImageData(data)
def (computed, cached) = (1..2).collect { HistoBridge.job('tissue').batch().run(entry) }
assert [computed, cached]*.skipped() == [false, true] && cached.parts() == computed.parts()
assert computed.parts()*.core() == cores*.name && computed.parts().every { it.summary() && it.figures()['Tissue: Tumor mm^2'] > 0 }
assert HistoBridge.tma().batch().run(entry).with { skipped() && parts()[0].figures().Cores == 2 }

// An edit is kept.
data = entry.readImageData()
listClass(data, 'Tumor').first().classification = 'Necrosis'
assertFails('that you edited') { HistoBridge.job('tissue').run(data) }
