// Fine-tunes the tissue network on your regions in the whole project: run it once, not for each image.
// cells, in place of tissue, fine-tunes the cell network on your points.
// The Score dialog then offers the model. A script names its directory with .set('tissue_model', ...).
import histobridge.qupath.HistoBridge

println HistoBridge.training()
    .set('minutes', 6)
    .tissue(getProject(), getCurrentImageData(), buildPathInProject('histobridge', 'tissue-model-1'))
