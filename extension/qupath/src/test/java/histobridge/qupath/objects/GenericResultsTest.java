package histobridge.qupath.objects;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonObject;
import histobridge.bridge.BridgeException;
import histobridge.protocol.JobProtocol.JobOutput;
import histobridge.protocol.JobProtocol.OutputCells;
import histobridge.protocol.JobProtocol.ResultWarning;
import histobridge.protocol.JobProtocol.Tiles;
import histobridge.qupath.JobResult;
import histobridge.qupath.TestImage;
import histobridge.qupath.til.TilScores;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.locationtech.jts.geom.Coordinate;
import org.locationtech.jts.geom.Geometry;
import org.locationtech.jts.geom.GeometryFactory;
import org.locationtech.jts.io.WKBWriter;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.classes.PathClass;

class GenericResultsTest {
    private final TestImage image = new TestImage();
    private final PathObject root = image.hierarchy.getRootObject();

    @Test
    void importsRegionsCellsMeasurementsAndWarnings() {
        var result = runJob("toy", root, Map.of("Toy: Area", 2.5));

        assertEquals("Whole image: 2 cells\n  Warning: It is dark.", result.toString());
        assertEquals(Map.of("Toy: Area", 2.5, "Toy: Warnings", 1.0, "Toy: Stale", 0.0), root.getMeasurements());
        assertEquals("It is dark.", root.getMetadata().get("Toy: Note"));
        assertTrue(Ownership.isUneditedRegion(image.listClass("Fat").getFirst()));
        var cells = image.listObjects().stream().filter(object -> object.isDetection() && !object.isTile()).toList();
        assertEquals(List.of("TIL true 0.25", " false 0.5"), cells.stream().map(cell -> Ownership.getClassName(cell)
            + " " + cell.getROI().isPoint() + " " + cell.getMeasurementList().get("Probability")).toList());
        assertEquals(1, image.listObjects().stream().filter(Ownership::isHeatmapTile).count());
    }

    @Test
    void replacesPreviousRunOfSameScopeOnly() {
        var cores = image.createGrid(2);
        cores.forEach(core -> runJob("toy", core, Map.of("Toy: Old", 1.0)));
        var otherChildren = Set.copyOf(cores.getLast().getChildObjects());
        int objectCount = image.listObjects().size();

        runJob("toy", cores.getFirst(), Map.of());

        assertEquals(objectCount, image.listObjects().size());
        assertEquals(otherChildren, Set.copyOf(cores.getLast().getChildObjects()));
        assertFalse(cores.getFirst().getMeasurementList().containsKey("Toy: Old"));
    }

    @Test
    void marksEditedResultAsStaleAndKeepsEdit() {
        runJob("toy", root, Map.of());
        assertFalse(isStale());
        image.listClass("TIL").getFirst().setPathClass(PathClass.fromString("Stromal"));
        assertTrue(isStale());
        assertRejected("that you edited", () -> runJob("toy", root, Map.of()));

        image.hierarchy.removeObjects(image.listClass("Stromal"), true);
        assertTrue(isStale());
        runJob("toy", root, Map.of());
        assertFalse(isStale());
    }

    @Test
    void rejectsOtherJobsRegionsAndUnprefixedMeasurements() {
        runJob("other", root, Map.of());
        assertRejected("Fat regions from another job", () -> runJob("toy", root, Map.of()));
        assertRejected("expected names that start with", () -> runJob("other", root, Map.of("sTIL: Count", 1.0)));
    }

    @Test
    void excludesCellsFromTilInputs() {
        var scope = Scope.ofWholeImage(image.data);
        runJob("toy", root, Map.of());
        TilScores.storeImported(scope, new JsonObject());
        image.hierarchy.removeObjects(image.listClass("TIL"), true);
        assertFalse(TilScores.refreshAll(image.data, image.listObjects(), null).getFirst().stale());
    }

    private boolean isStale() {
        GenericResults.refreshAll(image.data, image.listObjects());
        return root.getMeasurementList().get("Toy: Stale") == 1;
    }

    private void assertRejected(String expected, Executable action) {
        var objectsBefore = image.listObjects();
        assertTrue(assertThrows(BridgeException.class, action).getMessage().contains(expected));
        assertEquals(objectsBefore, image.listObjects());
    }

    private JobResult runJob(String jobName, PathObject parent, Map<String, Double> metrics) {
        var factory = new GeometryFactory();
        var shapes = factory.createGeometryCollection(new Geometry[] {
            factory.createPoint(new Coordinate(20, 30)), TestImage.createSquare(40, 40, 9).getGeometry()});
        var cells = new OutputCells(List.of(new WKBWriter().write(shapes)), new double[] {0, Double.NaN},
            List.of("TIL"), Map.of(), List.of("Probability"), new double[] {0.25, 0.5});
        return new GenericResults(jobName, new Scope(image.data, parent)).replace(new JobOutput("Toy", "2 cells",
            metrics, List.of(new ResultWarning("dark", Map.of(), "It is dark.")), "{}",
            List.of(TestImage.createRegion("Fat", 100, 100, 100)), cells,
            List.of(new Tiles("Brightness", new double[] {0, 0, 50, 50}, new double[] {1})), Map.of(), TestImage.ROLES,
            null));
    }
}
