package histobridge.qupath;

import histobridge.protocol.JobProtocol.OutputRegion;
import histobridge.protocol.TmaProtocol.GridSpot;
import histobridge.qupath.objects.Ownership;
import histobridge.qupath.objects.Scopes;
import histobridge.qupath.objects.TmaGrids;
import java.awt.image.BufferedImage;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.locationtech.jts.io.WKBWriter;
import qupath.lib.images.ImageData;
import qupath.lib.images.servers.ImageServerMetadata;
import qupath.lib.images.servers.WrappedBufferedImageServer;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.PathObjects;
import qupath.lib.objects.classes.PathClass;
import qupath.lib.objects.hierarchy.PathObjectHierarchy;
import qupath.lib.regions.ImagePlane;
import qupath.lib.roi.ROIs;
import qupath.lib.roi.interfaces.ROI;

/** A blank image of 1000 by 1000 pixels at 0.5 µm, with helpers that act as a user or as Python. */
public final class TestImage {
    public static final Map<String, String> ROLES = Map.of("Tumor", "tissue", "Fat", "tissue", "Tumor bed", "derived");

    public final ImageData<BufferedImage> data = new ImageData<>(
        new WrappedBufferedImageServer("blank", new BufferedImage(1000, 1000, BufferedImage.TYPE_INT_RGB)));
    public final PathObjectHierarchy hierarchy = data.getHierarchy();

    public TestImage() {
        setPixelSize(0.5);
    }

    public void setPixelSize(double pixelUm) {
        data.updateServerMetadata(
            new ImageServerMetadata.Builder(data.getServerMetadata()).pixelSizeMicrons(pixelUm, pixelUm).build());
    }

    public static OutputRegion createRegion(String className, double x, double y, double size) {
        return new OutputRegion(className, new WKBWriter().write(createSquare(x, y, size).getGeometry()), null);
    }

    public static ROI createSquare(double x, double y, double size) {
        return ROIs.createRectangleROI(x, y, size, size, ImagePlane.getDefaultPlane());
    }

    /** {@code className} may be null. */
    public PathObject drawSquare(String className, double x, double y, double size) {
        var annotation = PathObjects.createAnnotationObject(createSquare(x, y, size), PathClass.fromString(className));
        hierarchy.addObject(annotation);
        return annotation;
    }

    /** Creates one row of cores that are 200 pixels wide and 300 apart. */
    public List<PathObject> createGrid(int coreCount) {
        TmaGrids.setGrid(hierarchy, IntStream.range(0, coreCount)
            .mapToObj(i -> new GridSpot("A-" + (i + 1), 150 + 300 * i, 150, 200, false)).toList(), coreCount);
        return Scopes.listGridCores(hierarchy);
    }

    public List<PathObject> listObjects() {
        return hierarchy.getFlattenedObjectList(null);
    }

    public List<PathObject> listClass(String className) {
        return listObjects().stream().filter(object -> Ownership.getClassName(object).equals(className)).toList();
    }
}
