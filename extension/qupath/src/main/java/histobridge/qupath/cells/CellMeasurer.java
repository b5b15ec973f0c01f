package histobridge.qupath.cells;

import com.google.gson.JsonObject;
import histobridge.bridge.BridgeException;
import histobridge.bridge.Monitor;
import histobridge.protocol.CellProtocol.CellPlan;
import java.awt.image.BufferedImage;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import qupath.lib.algorithms.IntensityFeaturesPlugin;
import qupath.lib.analysis.features.ObjectMeasurements;
import qupath.lib.analysis.features.ObjectMeasurements.Compartments;
import qupath.lib.analysis.features.ObjectMeasurements.Measurements;
import qupath.lib.analysis.features.ObjectMeasurements.ShapeFeatures;
import qupath.lib.images.ImageData;
import qupath.lib.images.servers.ImageServer;
import qupath.lib.images.servers.PixelCalibration;
import qupath.lib.images.servers.TransformedServerBuilder;
import qupath.lib.objects.PathCellObject;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.PathObjects;
import qupath.lib.plugins.TaskRunner;
import qupath.lib.plugins.objects.SmoothFeaturesPlugin;
import qupath.lib.roi.EllipseROI;
import qupath.lib.roi.GeometryTools;
import qupath.lib.roi.interfaces.ROI;

/**
 * Runs QuPath's measurement commands on detached copies of cells, with its default H&amp;E stain vectors. The values
 * are thus independent of other objects, previous measurements and stain estimates, and a failure changes nothing.
 */
final class CellMeasurer {
    private static final Logger LOGGER = LoggerFactory.getLogger(CellMeasurer.class);
    private static final int CELLS_PER_BATCH = 1000;
    private static final int PER_CELL_MEASUREMENT_COUNT = 28;
    private static final String TEXTURE_SEPARATOR = " per pixel: ";

    private final CellPlan plan;
    private final Monitor monitor;
    private final ImageData<BufferedImage> scratchData;
    private final ImageServer<BufferedImage> stainServer;
    private final PixelCalibration calibration;

    CellMeasurer(ImageServer<BufferedImage> server, CellPlan plan, Monitor monitor) {
        this.plan = plan;
        this.monitor = monitor;
        scratchData = new ImageData<>(server, ImageData.ImageType.BRIGHTFIELD_H_E);
        stainServer = new TransformedServerBuilder(server)
            .deconvolveStains(scratchData.getColorDeconvolutionStains(), 1, 2).build();
        calibration = server.getPixelCalibration();
    }

    /** Returns a row for each of {@code cells}, in the order of {@link CellPlan#names}. */
    List<float[]> measure(List<PathObject> cells) {
        var copies = cells.stream().map(cell -> PathObjects.createCellObject(
            toPolygon(cell.getROI()), toPolygon(((PathCellObject) cell).getNucleusROI()))).toList();
        var textures = new ArrayList<float[]>();
        for (int start = 0; start < copies.size(); start += CELLS_PER_BATCH) {
            reportProgress("Measuring cells", (double) start / copies.size());
            var batch = copies.subList(start, Math.min(start + CELLS_PER_BATCH, copies.size()));
            batch.parallelStream().forEach(this::addShapeAndIntensity);
            textures.addAll(measureTextures(batch));
        }
        reportProgress("Smoothing and linking cells", 0);
        if (!copies.isEmpty()) {
            addNeighborhoodMeasurements(copies);
        }
        var rows = new ArrayList<float[]>();
        for (var copy : copies) {
            float[] texture = textures.get(rows.size());
            var row = new float[plan.names().size()];
            for (int column = 0; column < row.length - texture.length; column++) {
                row[column] = (float) copy.getMeasurementList().get(plan.names().get(column));
            }
            System.arraycopy(texture, 0, row, row.length - texture.length, texture.length);
            copy.getMeasurementList().clear();
            rows.add(row);
        }
        reportProgress("Storing measurements", 1);
        return rows;
    }

    private void reportProgress(String stage, double fraction) {
        monitor.checkCancelled();
        monitor.progress(stage, fraction);
    }

    /** QuPath gives an ellipse's length in pixels, and a circularity of 1 for any eccentricity. */
    private static ROI toPolygon(ROI roi) {
        return roi instanceof EllipseROI ? GeometryTools.geometryToROI(roi.getGeometry(), roi.getImagePlane()) : roi;
    }

    private void addShapeAndIntensity(PathObject cell) {
        try {
            ObjectMeasurements.addShapeMeasurements(cell, calibration, ShapeFeatures.AREA, ShapeFeatures.LENGTH,
                ShapeFeatures.CIRCULARITY, ShapeFeatures.MAX_DIAMETER, ShapeFeatures.MIN_DIAMETER);
            ObjectMeasurements.addIntensityMeasurements(stainServer, cell, 1,
                List.of(Measurements.MEAN, Measurements.MEDIAN, Measurements.STD_DEV),
                List.of(Compartments.NUCLEUS, Compartments.CYTOPLASM, Compartments.CELL));
        } catch (IOException e) {
            throw new BridgeException("QuPath cannot read " + scratchData.getServerMetadata().getName() + " ("
                + e.getMessage() + "); check that the image can still be reached.", e);
        } catch (RuntimeException e) {
            LOGGER.warn("{} cannot be measured: {}", cell.getROI(), e.toString());
            cell.getMeasurementList().clear();
        }
    }

    /** Uses separate copies, so that the cluster means exclude texture. */
    private List<float[]> measureTextures(List<PathObject> cells) {
        var arguments = new JsonObject();
        arguments.addProperty("pixelSizeMicrons", plan.texturePixelUm());
        arguments.addProperty("region", "CIRCLE");
        arguments.addProperty("tileSizeMicrons", plan.textureDiameterUm());
        arguments.addProperty("haralickDistance", 1);
        arguments.addProperty("haralickBins", plan.textureBins());
        Stream.of("colorOD", "colorStain1", "colorStain2", "doHaralick")
            .forEach(option -> arguments.addProperty(option, true));
        var copies = cells.stream().map(cell -> PathObjects.createDetectionObject(cell.getROI())).toList();
        scratchData.getHierarchy().getSelectionModel().setSelectedObjects(copies, null);
        new IntensityFeaturesPlugin().runPlugin(new ParallelRunner(), scratchData, arguments.toString());

        // The prefix of each name depends on the user's locale.
        var suffixes = plan.names().stream().filter(name -> name.contains(TEXTURE_SEPARATOR))
            .map(name -> name.substring(name.indexOf(TEXTURE_SEPARATOR))).toList();
        var actualNames = copies.stream().map(copy -> copy.getMeasurementList().getNames()).distinct()
            .flatMap(List::stream).toList();
        var names = suffixes.stream()
            .map(suffix -> actualNames.stream().filter(name -> name.endsWith(suffix)).findFirst().orElse(suffix))
            .toList();
        return copies.stream().map(copy -> {
            var row = new float[names.size()];
            for (int column = 0; column < row.length; column++) {
                row[column] = (float) copy.getMeasurementList().get(names.get(column));
            }
            return row;
        }).toList();
    }

    @SuppressWarnings("deprecation") // Its successor adds no measurements.
    private void addNeighborhoodMeasurements(List<PathObject> cells) {
        double pixelUm = calibration.getAveragedPixelSizeMicrons();
        SmoothFeaturesPlugin.smoothMeasurements(new ArrayList<>(cells),
            plan.names().subList(0, PER_CELL_MEASUREMENT_COUNT), plan.smoothingUm() / pixelUm, plan.smoothingLabel(),
            false, false);
        var triangulation = new qupath.opencv.features.DelaunayTriangulation(cells,
            calibration.getPixelWidthMicrons(), calibration.getPixelHeightMicrons(), plan.maxEdgeUm() / pixelUm, false);
        triangulation.addClusterMeasurements();
        triangulation.addNodeMeasurements();
    }

    /** Unlike QuPath's own runners, this neither logs each batch nor opens a window. */
    private static final class ParallelRunner implements TaskRunner {
        @Override
        public boolean isCancelled() {
            return false;
        }

        @Override
        public void runTasks(String message, Collection<? extends Runnable> tasks) {
            tasks.parallelStream().forEach(task -> {
                try {
                    task.run();
                } catch (RuntimeException e) {
                    LOGGER.warn("The texture of a cell cannot be measured: {}", e.toString());
                }
            });
        }
    }
}
