package histobridge.qupath.labels;

import histobridge.bridge.BridgeException;
import histobridge.core.ClassNames;
import histobridge.core.Fingerprints;
import histobridge.protocol.LabelProtocol.ProposalOutput;
import histobridge.qupath.objects.ObjectFactory;
import histobridge.qupath.objects.Ownership;
import histobridge.qupath.objects.Scope;
import histobridge.qupath.objects.ViewerUpdates;
import histobridge.qupath.til.TilInputs;
import java.awt.image.BufferedImage;
import java.util.ArrayList;
import java.util.Map;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.locationtech.jts.algorithm.locate.IndexedPointInAreaLocator;
import org.locationtech.jts.geom.Coordinate;
import org.locationtech.jts.geom.Envelope;
import org.locationtech.jts.geom.Location;
import org.locationtech.jts.index.strtree.STRtree;
import qupath.lib.images.ImageData;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.PathROIObject;
import qupath.lib.objects.classes.PathClass;
import qupath.lib.objects.hierarchy.PathObjectHierarchy;
import qupath.lib.roi.ROIs;

/** Labels proposed from an immunostain. No score or training uses them while their class starts with "Proposed". */
public final class Proposals {
    private static final String PREFIX = "Proposed ";
    /** The object's original fingerprint. */
    private static final String KEY = "_HistoBridge IHC proposal 1";
    /** These differ from the colors of the model's objects, which proposals overlap. */
    private static final Map<String, Integer> COLORS =
        Map.of(ClassNames.TIL, 0xffe000, ClassNames.CELLS_ANALYZED, 0xffe000, "Tumor", 0xff7000, "Stroma", 0x00e0e0);
    /** Python's score uses the same distance. */
    private static final double DUPLICATE_RADIUS_UM = 3;

    private Proposals() { }

    public static boolean isPending(PathObject object) {
        return object.isAnnotation() && Ownership.getClassName(object).startsWith(PREFIX) && isFromIhc(object);
    }

    public static void checkUnedited(Scope scope) {
        if (listPending(scope).anyMatch(object -> !hashProposal(object).equals(object.getMetadata().get(KEY)))) {
            throw new BridgeException(scope.getName() + " has proposals that you edited; accept or delete them first.");
        }
    }

    /** Replaces the pending proposals of the same marker in {@code scope}. The caller fires the event. */
    public static void replace(Scope scope, ProposalOutput output) {
        var proposals = output.objects().stream().map(proposed -> {
            var annotation = new ObjectFactory(scope).createAnnotation(proposed.shape(),
                PathClass.fromString(PREFIX + proposed.className(), COLORS.get(proposed.className())));
            annotation.getMetadata().put(KEY, hashProposal(annotation));
            scope.setAsOwner(annotation);
            // Otherwise the tools would select the area instead of the points in it.
            annotation.setLocked(proposed.className().equals(ClassNames.CELLS_ANALYZED));
            return annotation;
        }).toList();
        ViewerUpdates.cacheOutlines(scope.imageData(), proposals);
        synchronized (scope.getHierarchy()) {
            checkUnedited(scope);
            Ownership.removeObjects(scope.getHierarchy(),
                listPending(scope).filter(previous -> output.replaces().contains(getAcceptedClass(previous))));
            scope.parent().addChildObjects(proposals);
        }
    }

    /** Removes the model's TILs in accepted areas, and proposals on the user's TILs, so no cell counts twice. */
    public static int accept(ImageData<BufferedImage> imageData) {
        var hierarchy = imageData.getHierarchy();
        synchronized (hierarchy) {
            var objects = hierarchy.getAllObjects(false);
            var pending = objects.stream().filter(Proposals::isPending).toList();
            if (pending.isEmpty()) {
                throw new BridgeException("This image has no proposals; run Propose labels from IHC first.");
            }
            double radiusPx = DUPLICATE_RADIUS_UM / imageData.getServerMetadata().getAveragedPixelSize();
            for (var proposal : pending) {
                if (proposal.getROI().isPoint()) {
                    removeDuplicates(
                        proposal, objects.stream().filter(other -> !TilInputs.isModelTil(other)), radiusPx);
                }
                proposal.setPathClass(PathClass.fromString(getAcceptedClass(proposal)));
            }
            Ownership.removeObjects(
                hierarchy, objects.stream().filter(TilInputs::isModelTil).filter(createAcceptedAreaFilter(hierarchy)));
            return pending.size();
        }
    }

    static boolean isAcceptedArea(PathObject object) {
        return isFromIhc(object) && Ownership.getClassName(object).equals(ClassNames.CELLS_ANALYZED);
    }

    /** Returns a filter for the cells in an area whose TILs are given by accepted proposals. */
    static Predicate<PathObject> createAcceptedAreaFilter(PathObjectHierarchy hierarchy) {
        var areas = hierarchy.getAllObjects(false).stream().filter(Proposals::isAcceptedArea)
            .map(area -> Map.entry(
                area.getROI().getImagePlane(), new IndexedPointInAreaLocator(area.getROI().getGeometry())))
            .toList();
        return cell -> areas.stream().anyMatch(area -> area.getKey().equals(cell.getROI().getImagePlane())
            && Location.EXTERIOR
            != area.getValue().locate(new Coordinate(cell.getROI().getCentroidX(), cell.getROI().getCentroidY())));
    }

    private static void removeDuplicates(PathObject proposal, Stream<PathObject> others, double radiusPx) {
        var tilIndex = new STRtree();
        others.filter(other -> Ownership.getClassName(other).equals(ClassNames.TIL) && other.getROI().isPoint())
            .flatMap(other -> other.getROI().getAllPoints().stream()).forEach(point -> tilIndex.insert(new Envelope(
                point.getX() - radiusPx, point.getX() + radiusPx, point.getY() - radiusPx, point.getY() + radiusPx),
                point));
        var points = new ArrayList<>(proposal.getROI().getAllPoints());
        points.removeIf(point -> !tilIndex.query(new Envelope(new Coordinate(point.getX(), point.getY()))).isEmpty());
        ((PathROIObject) proposal).setROI(ROIs.createPointsROI(points, proposal.getROI().getImagePlane()));
    }

    private static Stream<PathObject> listPending(Scope scope) {
        return scope.getHierarchy().getAllObjects(false).stream().filter(Proposals::isPending).filter(scope::owns);
    }

    private static boolean isFromIhc(PathObject object) {
        return object.isAnnotation() && Ownership.getMetadata(object, KEY) != null;
    }

    private static String getAcceptedClass(PathObject proposal) {
        return Ownership.getClassName(proposal).substring(PREFIX.length());
    }

    private static String hashProposal(PathObject proposal) {
        var roi = proposal.getROI();
        return Long.toHexString(roi.isPoint()
            ? roi.getAllPoints().stream().mapToLong(point -> Fingerprints.hashPoint(point.getX(), point.getY())).sum()
            : Ownership.hashObject(proposal));
    }
}
