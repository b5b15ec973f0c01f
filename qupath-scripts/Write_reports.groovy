// Rescores, and writes report.html, summary.json, objects.geojson and heatmap.png for every score
// of the image, into the project's "histobridge" directory.
import histobridge.qupath.HistoBridge

HistoBridge.til()
    .report(getCurrentImageData(), buildPathInProject('histobridge'))
    .forEach { println it }
