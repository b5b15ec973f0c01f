def data = createImageData()
def first = scoreImage(data)
def objects = listObjects(data)
def stepCount = data.historyWorkflow.size()
def isUnchanged = { listObjects(data) == objects && HistoBridge.scores(data) == [first] && data.historyWorkflow.size() == stepCount }
def onCellStage = { Closure action -> { stage, fraction -> if (stage.toLowerCase().contains('cells')) action() } }

assertFails('There is no setting margin') { HistoBridge.til().set('margin', 1).score(data) }
assertFails('cannot be 0,5') { HistoBridge.til().set('halo_um', '0,5').score(data) }
assertFails('nothing to work on') { HistoBridge.til().tmaCores().score(data) }
assertFails('No image is open') { HistoBridge.til().score(null) }
assert isUnchanged()

def isCancelled = false
try {
    HistoBridge.til().monitor([progress: onCellStage { isCancelled = true }, isCancelled: { isCancelled }] as Monitor).score(data)
    assert false, 'The job was not cancelled'
} catch (CancellationException expected) {
    assert isUnchanged()
}

def killService = onCellStage { ProcessHandle.current().children().forEach { it.destroyForcibly() } }
assertFails('stopped with exit status') { HistoBridge.til().monitor(killService as Monitor).score(data) }
assert isUnchanged()
assert scoreImage(data).figures() == first.figures()

// An edit made while a job runs is kept, and the result is stale from the start.
def region = listClass(data, 'Stroma').first()
def editRegion = onCellStage { region.classification = 'Necrosis' }
assert HistoBridge.til().monitor(editRegion as Monitor).score(data).first().stale() && region.parent != null

def root = data.hierarchy.rootObject
root.metadata['_HistoBridge sTIL score'] = '{"format": 2}'
assertFails('later HistoBridge') { scoreImage(data) }
