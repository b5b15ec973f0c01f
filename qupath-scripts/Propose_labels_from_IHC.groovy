// Aligns the project's image "<name of this H&E> IHC" to this one, and proposes labels from its brown stain.
// Correct them, then choose Accept IHC proposals, or call HistoBridge.ihc().accept(getCurrentImageData()).
import histobridge.qupath.HistoBridge

def ihcName = "${getCurrentImageName()} IHC"
if (getProject().imageList.any { it.imageName == ihcName }) {
    println HistoBridge.ihc()
        .set('marker', 'til') // CD3 and CD79a; or 'cytokeratin', for regions
        .propose(getCurrentImageData(), getProject(), ihcName)
} else {
    println "Skipped: the project has no image called $ihcName"
}
