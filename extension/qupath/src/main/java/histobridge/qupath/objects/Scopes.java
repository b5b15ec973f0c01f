package histobridge.qupath.objects;

import histobridge.bridge.BridgeException;
import histobridge.core.ClassNames;
import java.awt.image.BufferedImage;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import qupath.lib.images.ImageData;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.hierarchy.PathObjectHierarchy;
import qupath.lib.regions.ImageRegion;

/** Finds and validates the objects that can be the parent of a {@link Scope}. */
public final class Scopes {
    static final String IMAGE_ID = "image";
    /** On an annotation that represents a core in an objects.geojson: the source of the core's outline. */
    private static final String CORE_KEY = "_HistoBridge core";

    private Scopes() { }

    public static String getId(PathObject parent) {
        return parent.isRootObject() ? IMAGE_ID : parent.getID().toString();
    }

    /** Returns whether {@code object} is an area annotation that HistoBridge did not create, and so cannot replace. */
    public static boolean isUserArea(PathObject object) {
        return object.isAnnotation() && object.getROI().isArea() && !Ownership.isTagged(object);
    }

    public static void checkOpen(ImageData<BufferedImage> imageData) {
        if (imageData == null) {
            throw new BridgeException("No image is open; open one first.");
        }
    }

    public static void checkParent(ImageData<BufferedImage> imageData, PathObject parent) {
        if (parent.isRootObject() || parent.isTMACore()) {
            return; // A core may lie outside the image, since a grid includes missing cores.
        }
        if (!isUserArea(parent)) {
            throw new BridgeException(parent + " cannot be scored; choose a TMA core, or an area that you drew.");
        }
        var metadata = imageData.getServerMetadata();
        var roi = parent.getROI();
        if (!ImageRegion.createInstance(0, 0, metadata.getWidth(), metadata.getHeight(), 0, 0)
            .intersects(roi.getBoundsX(), roi.getBoundsY(), roi.getBoundsWidth(), roi.getBoundsHeight())) {
            throw new BridgeException(parent + " lies outside the image; check that it was drawn on this one.");
        }
    }

    public static List<PathObject> listRoot(PathObjectHierarchy hierarchy) {
        return List.of(hierarchy.getRootObject());
    }

    public static List<PathObject> findByIds(PathObjectHierarchy hierarchy, String... ids) {
        var objectsById = hierarchy.getFlattenedObjectList(null).stream().filter(object -> !object.isDetection())
            .collect(Collectors.toMap(Scopes::getId, object -> object, (first, second) -> first));
        return Stream.of(ids).map(id -> objectsById.computeIfAbsent(id, missingId -> {
            throw new BridgeException("This image has no annotation or core with ID " + id + "; use selected().");
        })).toList();
    }

    /** Returns the user's areas whose class matches {@code classFilter}, except those that another one covers. */
    public static List<PathObject> findOutermostAreas(PathObjectHierarchy hierarchy, Predicate<String> classFilter) {
        var outermost = new ArrayList<PathObject>();
        hierarchy.getAnnotationObjects().stream().filter(Scopes::isUserArea)
            .filter(area ->
                classFilter.test(area.getPathClass() == null ? ClassNames.UNCLASSIFIED : Ownership.getClassName(area)))
            .sorted(Comparator.<PathObject>comparingDouble(area -> -area.getROI().getArea())
                .thenComparing(Scopes::getId))
            .forEachOrdered(area -> {
                var roi = area.getROI();
                if (outermost.stream().map(PathObject::getROI).noneMatch(other ->
                    other.getImagePlane().equals(roi.getImagePlane())
                        && other.getGeometry().covers(roi.getGeometry()))) {
                    outermost.add(area);
                }
            });
        return outermost;
    }

    /** Returns whether {@code object} is a core of the grid, or an imported annotation that represents one. */
    public static boolean isCore(PathObject object) {
        return object.isTMACore() || object.isAnnotation()
            && (object.getMetadata().containsKey(CORE_KEY) || object.getMetadata().containsKey(TmaGrids.ROW_KEY));
    }

    /** Returns whether {@code object} is known to be a core of a TMA, so that the image's patient does not apply. */
    public static boolean hasOwnPatient(PathObject object) {
        return isCore(object) && !"outlines".equals(object.getMetadata().get(CORE_KEY));
    }

    public static boolean hasCores(PathObjectHierarchy hierarchy) {
        return hierarchy.getTMAGrid() != null || !listCores(hierarchy).isEmpty();
    }

    /** Returns the cores of the grid that are not missing. */
    public static List<PathObject> listGridCores(PathObjectHierarchy hierarchy) {
        var grid = hierarchy.getTMAGrid();
        return grid == null ? List.of()
            : grid.getTMACoreList().stream().filter(core -> !core.isMissing()).map(PathObject.class::cast).toList();
    }

    /** Returns the cores that are not missing: those of the grid, or else the imported ones. */
    public static List<PathObject> listCores(PathObjectHierarchy hierarchy) {
        return hierarchy.getTMAGrid() != null ? listGridCores(hierarchy) : hierarchy.getFlattenedObjectList(null)
            .stream().filter(object -> isCore(object) && !object.getMetadata().containsKey(TmaGrids.MISSING_KEY))
            .toList();
    }

    /** Replaces each of {@code parents} that contains several cores, which are of different patients, with those. */
    public static List<PathObject> expandToCores(PathObjectHierarchy hierarchy, Collection<PathObject> parents) {
        var cores = listCores(hierarchy);
        return parents.stream().flatMap(parent -> {
            var innerCores = cores.stream().filter(core -> !isCore(parent) && containsCentroid(parent, core)).toList();
            return innerCores.size() > 1 ? innerCores.stream() : Stream.of(parent);
        }).distinct().toList();
    }

    public static boolean containsCentroid(PathObject parent, PathObject object) {
        return parent.isRootObject()
            || parent.getROI().contains(object.getROI().getCentroidX(), object.getROI().getCentroidY());
    }
}
