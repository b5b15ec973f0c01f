// Makes the TMA grid, also where it is skewed or has missing cores. Check the names against the TMA's map.
// After importing the objects.geojson of `histobridge tma`, call fromAnnotations instead of find.
import histobridge.qupath.HistoBridge

println HistoBridge.tma()
    .set('names', 'A-1')
    .find(getCurrentImageData())
