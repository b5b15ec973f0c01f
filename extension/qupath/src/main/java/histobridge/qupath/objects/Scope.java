package histobridge.qupath.objects;

import histobridge.core.ScopeOutline;
import histobridge.core.TmaCores;
import java.awt.image.BufferedImage;
import java.util.HexFormat;
import org.locationtech.jts.geom.Geometry;
import org.locationtech.jts.io.WKBWriter;
import qupath.lib.images.ImageData;
import qupath.lib.images.servers.PixelCalibration;
import qupath.lib.objects.PathObject;
import qupath.lib.objects.hierarchy.PathObjectHierarchy;
import qupath.lib.regions.ImagePlane;
import qupath.lib.roi.interfaces.ROI;

/** The area that one result covers: the whole image, an annotation or a TMA core. It is a snapshot of the outline. */
public final class Scope {
    private final ImageData<BufferedImage> imageData;
    private final PathObject parent;
    private final PixelCalibration calibration;
    /** Null for the whole image, as is {@code outline}. */
    private final ROI roi;
    private final ScopeOutline outline;

    /** {@code parent} is an annotation, a TMA core or the hierarchy's root. */
    public Scope(ImageData<BufferedImage> imageData, PathObject parent) {
        this.imageData = imageData;
        this.parent = parent;
        calibration = imageData.getServerMetadata().getPixelCalibration();
        roi = parent.getROI();
        outline = roi == null ? null : new ScopeOutline(roi.getGeometry(), getPixelWidthUm(), getPixelHeightUm());
    }

    public static Scope ofWholeImage(ImageData<BufferedImage> imageData) {
        return new Scope(imageData, imageData.getHierarchy().getRootObject());
    }

    public ImageData<BufferedImage> imageData() {
        return imageData;
    }

    public PathObject parent() {
        return parent;
    }

    public PathObjectHierarchy getHierarchy() {
        return imageData.getHierarchy();
    }

    /** Returns the name for messages and tables, which is unique among the cores of a grid. */
    public String getName() {
        var grid = getHierarchy().getTMAGrid();
        int index = grid == null ? -1 : grid.getTMACoreList().indexOf(parent);
        if (index >= 0) {
            return TmaCores.formatUniqueName(
                grid.getTMACoreList().stream().map(PathObject::getName).toList(), index, grid.getGridWidth());
        }
        return roi == null ? "Whole image" : parent.getDisplayedName().isBlank() ? "Annotation"
            : parent.getDisplayedName();
    }

    /** Returns a file name that includes parts of IDs, since image and object names can be blank or duplicate. */
    public String getDirectoryName() {
        var server = imageData.getServer();
        String name = server.getMetadata().getName() + "-" + HexFormat.of().toHexDigits(server.getPath().hashCode());
        if (roi != null) {
            name += "_" + parent.getDisplayedName() + "-" + Scopes.getId(parent).substring(0, 8);
        }
        return name.replaceAll("[^\\p{L}\\p{M}\\p{N}_-]+", "_");
    }

    /** Returns null for the whole image. */
    public Geometry getOutline() {
        return roi == null ? null : outline.geometry();
    }

    /** Returns the outline as WKB, or null for the whole image. */
    public byte[] encodeOutline() {
        return roi == null ? null : new WKBWriter().write(outline.geometry());
    }

    public ImagePlane getPlane() {
        return roi == null ? ImagePlane.getDefaultPlane() : roi.getImagePlane();
    }

    /** Returns a fingerprint of the outline, plane and pixel size. If it changes, the networks must run again. */
    public String computeFingerprint() {
        return (roi == null ? Scopes.IMAGE_ID
            : Long.toHexString(Ownership.hashOutline(roi)) + " " + roi.getZ() + " " + roi.getT())
            + " " + getPixelWidthUm() + " " + getPixelHeightUm();
    }

    public double getPixelWidthUm() {
        return calibration.getPixelWidth().doubleValue();
    }

    public double getPixelHeightUm() {
        return calibration.getPixelHeight().doubleValue();
    }

    /** Returns whether {@code object} is an output of this scope. */
    public boolean owns(PathObject object) {
        return Ownership.getScopeId(object).equals(Scopes.getId(parent));
    }

    public void setAsOwner(PathObject object) {
        object.getMetadata().put(Ownership.SCOPE_KEY, Scopes.getId(parent));
    }

    /** See {@link ScopeOutline#contains}. */
    public boolean contains(double x, double y) {
        return roi == null || outline.contains(x, y);
    }

    public boolean isOnPlane(ROI other) {
        return other.getZ() == getPlane().getZ() && other.getT() == getPlane().getT();
    }

    /** A fast test by plane and bounding box. */
    public boolean isNear(ROI other) {
        return isOnPlane(other) && (roi == null
            || outline.isNear(other.getBoundsX(), other.getBoundsY(), other.getBoundsWidth(), other.getBoundsHeight()));
    }

    public boolean intersects(ROI other) {
        return isNear(other) && (roi == null || outline.intersects(other.getGeometry()));
    }

    /** See {@link ScopeOutline#overlaps}. */
    public boolean overlaps(ROI other) {
        return isNear(other) && (roi == null || outline.overlaps(other.getGeometry()));
    }
}
