package histobridge.qupath.objects;

import java.awt.image.BufferedImage;
import java.util.Collection;
import java.util.List;
import java.util.function.Supplier;
import qupath.lib.gui.viewer.PathObjectPainter;
import qupath.lib.gui.viewer.QuPathViewer;
import qupath.lib.images.ImageData;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.PathObjects;
import qupath.lib.regions.ImagePlane;
import qupath.lib.regions.ImageRegion;
import qupath.lib.roi.ROIs;

/** Notifies QuPath of changes. Work that would block the UI thread for seconds is done on the job's thread first. */
public final class ViewerUpdates {
    private static volatile Supplier<QuPathViewer> activeViewer;

    private ViewerUpdates() { }

    /** Not called in headless mode, where nothing is cached. */
    public static void setViewerSupplier(Supplier<QuPathViewer> viewer) {
        activeViewer = viewer;
    }

    /** Makes QuPath simplify {@code annotations}, which are not yet in the hierarchy, for the current zoom. */
    public static void cacheOutlines(ImageData<?> imageData, Collection<PathObject> annotations) {
        if (isDisplayed(imageData)) {
            var viewer = activeViewer.get();
            var selection = imageData.getHierarchy().getSelectionModel();
            annotations.parallelStream().forEach(annotation -> {
                var graphics = new BufferedImage(1, 1, BufferedImage.TYPE_INT_ARGB).createGraphics();
                var roi = annotation.getROI();
                graphics.scale(1 / viewer.getDownsampleFactor(), 1 / viewer.getDownsampleFactor());
                graphics.translate(-roi.getBoundsX(), -roi.getBoundsY());
                graphics.clipRect((int) roi.getBoundsX(), (int) roi.getBoundsY(), 1, 1);
                PathObjectPainter.paintObject(
                    annotation, graphics, viewer.getOverlayOptions(), selection, viewer.getDownsampleFactor());
                graphics.dispose();
            });
        }
    }

    /** Fires one event, and so one Undo step, for all objects that were added or removed. */
    public static void fireHierarchyChanged(ImageData<?> imageData) {
        var hierarchy = imageData.getHierarchy();
        if (!isDisplayed(imageData)) {
            hierarchy.fireHierarchyChangedEvent(ViewerUpdates.class);
            return;
        }
        // That event drops the spatial index, for the next paint to rebuild. Inserting an object drops it with no
        // event, a query rebuilds it here, and removing the object again fires an event that keeps it.
        var outside = ROIs.createRectangleROI(-1e6, -1e6, 1, 1, ImagePlane.getDefaultPlane());
        var trigger = PathObjects.createTileObject(outside);
        hierarchy.insertPathObject(trigger, false);
        try {
            hierarchy.hasAnnotationsForRegion(ImageRegion.createInstance(outside));
        } finally {
            hierarchy.removeObject(trigger, true);
        }
    }

    /** Fires an in-progress event, which Undo skips. Otherwise Undo would revert only the flag, which is then reset. */
    public static void fireStaleFlagChanged(Scope scope) {
        scope.getHierarchy().fireObjectMeasurementsChangedEvent(ViewerUpdates.class, List.of(scope.parent()), true);
    }

    private static boolean isDisplayed(ImageData<?> imageData) {
        var viewer = activeViewer == null ? null : activeViewer.get();
        return viewer != null && viewer.getImageData() == imageData;
    }
}
