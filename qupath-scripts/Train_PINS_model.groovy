// Trains PINS on the labelled cores of the whole project: run it once, not for each image.
// A core's label (E, B or S) is its metadata "Label" or "Subtype", or else its class.
// crossValidate, in place of train, gives metrics for publication.
import histobridge.qupath.HistoBridge

println HistoBridge.pins()
    .set('frozen', true) // With a GPU, false trains the whole network, as the paper does.
    .train(getProject(), getCurrentImageData(), buildPathInProject('histobridge', 'pins-model-1'))
