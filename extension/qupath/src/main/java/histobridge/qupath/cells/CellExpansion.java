package histobridge.qupath.cells;

import histobridge.protocol.CellProtocol.CellPlan;
import java.util.Comparator;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import org.locationtech.jts.geom.Geometry;
import org.locationtech.jts.geom.Polygon;
import org.locationtech.jts.simplify.VWSimplifier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import qupath.lib.images.servers.ImageServer;
import qupath.lib.objects.CellTools;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.PathObjectTools;
import qupath.lib.objects.PathObjects;
import qupath.lib.roi.GeometryTools;

/** Expands nuclei to cells with QuPath's {@link CellTools}, in the same steps as its StarDist extension. */
final class CellExpansion {
    private static final Logger LOGGER = LoggerFactory.getLogger(CellExpansion.class);

    private final CellPlan plan;
    private final double expansionPx;
    private final Geometry imageBounds;

    CellExpansion(ImageServer<?> server, CellPlan plan) {
        this.plan = plan;
        expansionPx = plan.expansionUm() / server.getPixelCalibration().getAveragedPixelSizeMicrons();
        imageBounds = GeometryTools.createRectangle(0, 0, server.getWidth(), server.getHeight());
    }

    /** Maps each of {@code objects} that is not a cell to a new cell. Existing cells only constrain the expansion. */
    Map<PathObject, PathObject> expand(List<PathObject> objects) {
        var expanded = new IdentityHashMap<PathObject, PathObject>();
        if (objects.stream().allMatch(PathObject::isCell)) {
            return expanded;
        }
        var cells = IntStream.range(0, objects.size()).parallel()
            .mapToObj(index -> expandUnconstrained(objects.get(index), index)).filter(Objects::nonNull).toList();
        for (var cell : cells.size() > 1 ? CellTools.constrainCellOverlaps(cells) : cells) {
            var source = objects.get(Integer.parseInt(cell.getName()));
            if (!source.isCell()) {
                expanded.put(source, keepLargestComponent(source, cell));
            }
        }
        return expanded;
    }

    /** Where nuclei overlap, QuPath returns empty or multi-part cells or holes, whose circularity is undefined. */
    private PathObject keepLargestComponent(PathObject source, PathObject cell) {
        var boundary = cell.getROI();
        var nucleus = PathObjectTools.getROI(cell, true);
        var components = boundary.getGeometry();
        if (!components.isEmpty() && !(components instanceof Polygon polygon && polygon.getNumInteriorRing() == 0)) {
            var largest = GeometryTools.fillHoles(IntStream.range(0, components.getNumGeometries())
                .mapToObj(components::getGeometryN).max(Comparator.comparingDouble(Geometry::getArea)).orElseThrow());
            var sourceNucleus = simplify(source.getROI().getGeometry().norm());
            var clippedNucleus = GeometryTools.attemptOperation(sourceNucleus, largest::intersection);
            boundary = GeometryTools.geometryToROI(largest, boundary.getImagePlane());
            nucleus = GeometryTools.geometryToROI(
                GeometryTools.ensurePolygonal(clippedNucleus), boundary.getImagePlane());
        }
        return nucleus.getArea() > 1 ? PathObjects.createCellObject(boundary, nucleus)
            : PathObjects.createCellObject(source.getROI(), source.getROI());
    }

    /** The cell's name is {@code index}, since {@link CellTools#constrainCellOverlaps} preserves nothing else. */
    private PathObject expandUnconstrained(PathObject source, int index) {
        var roi = PathObjectTools.getROI(source, true);
        try {
            var nucleus = simplify(roi.getGeometry().norm());
            var boundary = CellTools.estimateCellBoundary(nucleus, expansionPx, plan.maxCellScale());
            boundary = simplify(imageBounds.covers(boundary) ? boundary : boundary.intersection(imageBounds));
            var cell = PathObjects.createCellObject(GeometryTools.geometryToROI(boundary, roi.getImagePlane()),
                GeometryTools.geometryToROI(nucleus, roi.getImagePlane()));
            cell.setName(Integer.toString(index));
            return cell;
        } catch (RuntimeException e) {
            LOGGER.warn("{} cannot be expanded: {}", roi, e.toString());
            return null;
        }
    }

    private Geometry simplify(Geometry outline) {
        var simplified = VWSimplifier.simplify(outline, plan.simplifyPx());
        return simplified.getArea() > 0 ? simplified : outline;
    }
}
