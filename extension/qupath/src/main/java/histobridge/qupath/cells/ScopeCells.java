package histobridge.qupath.cells;

import com.google.gson.JsonObject;
import histobridge.bridge.Monitor;
import histobridge.bridge.PixelReader;
import histobridge.core.ClassNames;
import histobridge.core.Fingerprints;
import histobridge.protocol.CellProtocol;
import histobridge.protocol.CellProtocol.CellPlan;
import histobridge.protocol.JobProtocol.JobRequest;
import histobridge.qupath.CellTable;
import histobridge.qupath.HistoBridge;
import histobridge.qupath.image.ServedImage;
import histobridge.qupath.objects.ObjectFactory;
import histobridge.qupath.objects.Ownership;
import histobridge.qupath.objects.Scope;
import histobridge.qupath.objects.Scopes;
import java.awt.image.BufferedImage;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.locationtech.jts.algorithm.locate.IndexedPointInAreaLocator;
import org.locationtech.jts.geom.Coordinate;
import org.locationtech.jts.geom.Location;
import org.locationtech.jts.index.strtree.STRtree;
import qupath.lib.images.servers.ImageServer;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.PathObjectTools;
import qupath.lib.roi.interfaces.ROI;

/**
 * The cells of one scope: the outlined detections whose nucleus centroid lies in it, regardless of their parents.
 * Points, tiles and subcellular detections are excluded.
 */
public final class ScopeCells {
    /** On the scope's parent: the fingerprint of its cells, their values and the measurement parameters. */
    public static final String MEASURED_KEY = "_HistoBridge cell measurements";
    /** On a cell that HistoBridge detected: its original class. */
    private static final String DETECTED_KEY = "_HistoBridge detected as";
    private static final int SHAPE_MEASUREMENT_COUNT = 10;
    private static final Comparator<PathObject> BY_POSITION = Comparator
        .<PathObject>comparingDouble(cell -> getNucleus(cell).getCentroidY())
        .thenComparingDouble(cell -> getNucleus(cell).getCentroidX());

    private final Scope scope;
    private final CellPlan plan;
    private final ImageServer<BufferedImage> server;
    private final IndexedPointInAreaLocator locator;
    private final List<PathObject> existingCells;

    public ScopeCells(Scope scope, CellPlan plan) {
        this.scope = scope;
        this.plan = plan;
        server = scope.imageData().getServer();
        locator = scope.getOutline() == null ? null : new IndexedPointInAreaLocator(scope.getOutline());
        existingCells = scope.getHierarchy().getFlattenedObjectList(null).stream()
            .filter(object -> isOutlinedCell(object) && !object.getParent().isCell() && scope.isNear(object.getROI())
                && isInScope(object))
            .sorted(BY_POSITION).toList();
    }

    /** Has Python validate {@code settings}, and resolve them for {@code image}. */
    public static CellPlan requestPlan(ServedImage image, JsonObject settings, Monitor monitor) {
        var request = new JobRequest(null, settings, image.describe(), null);
        return HistoBridge.getBridge().call(CellProtocol.PLAN, request, PixelReader.NONE, monitor).plan();
    }

    public static boolean isOutlinedCell(PathObject object) {
        return object.isDetection() && !object.isTile() && object.getROI().isArea();
    }

    public static void tagAsDetected(PathObject cell) {
        cell.getMetadata().put(Ownership.TAG_KEY, Fingerprints.FORMAT);
        cell.getMetadata().put(DETECTED_KEY, Ownership.getClassName(cell));
    }

    public static boolean isUnedited(PathObject cell) {
        return Ownership.getClassName(cell).equals(Ownership.getMetadata(cell, DETECTED_KEY))
            && cell.getName() == null && !cell.hasChildObjects();
    }

    public boolean isEmpty() {
        return existingCells.isEmpty();
    }

    /** Returns null unless exactly these cells were last measured together, with the same parameters. */
    public CellTable readStoredTable() {
        boolean isCurrent = computeFingerprint(existingCells).equals(scope.parent().getMetadata().get(MEASURED_KEY));
        return isCurrent ? createTable(existingCells, 0, true) : null;
    }

    public CellTable measure(Monitor monitor) {
        return replaceCells(existingCells, List.of(), monitor);
    }

    /** Replaces the unedited cells with {@code nuclei}, and measures all. A kept cell suppresses a nucleus on it. */
    public CellTable mergeNuclei(List<PathObject> nuclei, Monitor monitor) {
        var kept = existingCells.stream().filter(cell -> !isUnedited(cell)).toList();
        var keptIndex = new STRtree();
        kept.stream().filter(this::isMeasurable).map(ScopeCells::getNucleus)
            .forEach(roi -> keptIndex.insert(roi.getGeometry().getEnvelopeInternal(), roi));
        var excludedAreas = scope.getHierarchy().getAnnotationObjects().stream().filter(this::isExcludedArea)
            .map(area -> new IndexedPointInAreaLocator(area.getROI().getGeometry())).toList();
        var added = nuclei.stream().filter(nucleus -> {
            var roi = nucleus.getROI();
            var neighbors = (List<?>) keptIndex.query(roi.getGeometry().getEnvelopeInternal());
            return excludedAreas.stream().noneMatch(area -> containsNucleus(area, nucleus)) && neighbors.stream()
                .noneMatch(other -> containsCentroid((ROI) other, roi) || containsCentroid(roi, (ROI) other));
        }).toList();
        added.forEach(ScopeCells::tagAsDetected);
        return replaceCells(kept, added, monitor);
    }

    /** Computes everything before it modifies the hierarchy. The caller fires the event. */
    private CellTable replaceCells(List<PathObject> kept, List<PathObject> added, Monitor monitor) {
        monitor.progress("Expanding nuclei", 0);
        var sources = Stream.concat(kept.stream(), added.stream()).sorted(BY_POSITION).toList();
        var expanded = new CellExpansion(server, plan).expand(sources.stream().filter(this::isMeasurable).toList());
        // Clipping can move the centroid of a new nucleus out of the scope, where no later run would find it.
        sources = sources.stream()
            .filter(source -> source.getParent() != null || isInScope(expanded.getOrDefault(source, source))).toList();
        var cells = sources.stream().map(source -> expanded.getOrDefault(source, source)).sorted(BY_POSITION).toList();
        var measurable = cells.stream().filter(cell -> cell.isCell() && isMeasurable(cell)).toList();
        var rows = new CellMeasurer(server, plan, monitor).measure(measurable);

        int detectedCount = (int) sources.stream().filter(source -> source.getParent() == null).count();
        synchronized (scope.getHierarchy()) {
            updateHierarchy(sources, expanded);
        }
        String[] names = plan.names().toArray(String[]::new);
        cells.parallelStream().forEach(cell -> cell.getMeasurementList().removeAll(names));
        ObjectFactory.putMeasurements(
            measurable, plan.names(), index -> rows.get(index / names.length)[index % names.length]);
        scope.parent().getMetadata().put(MEASURED_KEY, computeFingerprint(cells));
        return createTable(cells, detectedCount, false);
    }

    /** Replaces the existing cells with {@code sources}, or with the cells that those were {@code expanded} to. */
    private void updateHierarchy(List<PathObject> sources, Map<PathObject, PathObject> expanded) {
        var unchanged = sources.stream().filter(source -> !expanded.containsKey(source)).collect(Collectors.toSet());
        var removed = existingCells.stream().filter(cell -> !unchanged.contains(cell)).collect(Collectors.toSet());
        var selection = scope.getHierarchy().getSelectionModel();
        selection.deselectObjects(selection.getSelectedObjects().stream().filter(removed::contains).toList());
        var addedByParent = sources.stream()
            .filter(source -> source.getParent() == null || expanded.containsKey(source))
            .collect(Collectors.groupingBy(source -> Objects.requireNonNullElse(source.getParent(), scope.parent())));
        removed.stream().collect(Collectors.groupingBy(PathObject::getParent, Collectors.toSet()))
            .forEach(PathObject::removeChildObjects);
        addedByParent.forEach((parent, children) -> expanded.getOrDefault(parent, parent).addChildObjects(children
            .stream().map(source -> expanded.containsKey(source) ? copyState(source, expanded.get(source)) : source)
            .toList()));
    }

    private static PathObject copyState(PathObject source, PathObject cell) {
        cell.setID(source.getID());
        cell.setPathClass(source.getPathClass(), source.getClassProbability());
        cell.setName(source.getName());
        cell.setColor(source.getColor());
        cell.setLocked(source.isLocked());
        cell.getMeasurementList().putAll(source.getMeasurementList());
        if (source.hasMetadata()) {
            cell.getMetadata().putAll(source.getMetadata());
        }
        cell.addChildObjects(new ArrayList<>(source.getChildObjects()));
        return cell;
    }

    private CellTable createTable(List<PathObject> cells, int detectedCount, boolean isReused) {
        var shapeNames = plan.names().subList(0, SHAPE_MEASUREMENT_COUNT);
        int unmeasuredCount = (int) cells.stream().map(PathObject::getMeasurementList)
            .filter(list -> shapeNames.stream().mapToDouble(list::get).allMatch(Double::isNaN)).count();
        return new CellTable(
            scope.parent(), scope.getName(), cells, plan.names(), detectedCount, unmeasuredCount, isReused);
    }

    /** Includes the values, since a run on an enclosing scope or another command may have overwritten them. */
    private String computeFingerprint(List<PathObject> cells) {
        long digest = cells.parallelStream().mapToLong(cell -> {
            long hash = Fingerprints.hashPoint(cell.getROI().getBoundsX(), cell.getROI().getBoundsY());
            for (String name : plan.names()) {
                hash = hash * 0x100000001b3L + Float.floatToIntBits((float) cell.getMeasurementList().get(name));
            }
            return hash;
        }).sum();
        return Fingerprints.FORMAT + " " + cells.size() + " " + Long.toHexString(digest) + " " + plan.parameters();
    }

    private boolean isInScope(PathObject cell) {
        return locator == null || containsNucleus(locator, cell);
    }

    /** Only the user's areas count, so that a TIL run does not change the result. */
    private boolean isExcludedArea(PathObject annotation) {
        return ClassNames.isExcludedFromCells(Ownership.getClassName(annotation)) && annotation != scope.parent()
            && Scopes.isUserArea(annotation) && scope.isNear(annotation.getROI());
    }

    private boolean isMeasurable(PathObject cell) {
        var roi = cell.getROI();
        return roi.getArea() > 0 && roi.getBoundsWidth() * scope.getPixelWidthUm() <= plan.maxWidthUm()
            && roi.getBoundsHeight() * scope.getPixelHeightUm() <= plan.maxWidthUm()
            && roi.getCentroidX() >= 0 && roi.getCentroidX() <= server.getWidth()
            && roi.getCentroidY() >= 0 && roi.getCentroidY() <= server.getHeight();
    }

    private static boolean containsNucleus(IndexedPointInAreaLocator area, PathObject cell) {
        var roi = getNucleus(cell);
        return area.locate(new Coordinate(roi.getCentroidX(), roi.getCentroidY())) != Location.EXTERIOR;
    }

    private static boolean containsCentroid(ROI roi, ROI other) {
        return roi.contains(other.getCentroidX(), other.getCentroidY());
    }

    private static ROI getNucleus(PathObject cell) {
        return PathObjectTools.getROI(cell, true);
    }
}
