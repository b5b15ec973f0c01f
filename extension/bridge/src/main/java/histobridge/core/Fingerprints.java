package histobridge.core;

import static java.nio.charset.StandardCharsets.UTF_8;

import histobridge.protocol.JobProtocol.InputRegion;
import java.util.HexFormat;
import java.util.Set;
import java.util.zip.CRC32;
import org.locationtech.jts.geom.Geometry;
import org.locationtech.jts.geom.GeometryComponentFilter;
import org.locationtech.jts.geom.LinearRing;

/** Order-independent hashes of objects, and the ownership tag that is made of them. All are stored in projects. */
public final class Fingerprints {
    /** The storage format, which is also the whole tag of a cell or tile. */
    public static final String FORMAT = "1";

    private Fingerprints() { }

    /** Hashes a point to the nearest quarter pixel, after the rounding to float that saving a project applies. */
    public static long hashPoint(double x, double y) {
        long mixed = ((long) Math.rint(4.0 * (float) x) * 0x9e3779b97f4a7c15L + (long) Math.rint(4.0 * (float) y))
            * 0xbf58476d1ce4e5b9L;
        return mixed ^ mixed >>> 29;
    }

    /** Hashes the vertices of all rings, regardless of their order and orientation. */
    public static long hashOutline(Geometry outline) {
        long[] sum = {0};
        outline.apply((GeometryComponentFilter) component -> {
            if (component instanceof LinearRing ring) {
                var vertices = ring.getCoordinateSequence();
                for (int i = 0; i < vertices.size() - 1; i++) {
                    sum[0] += hashPoint(vertices.getX(i), vertices.getY(i));
                }
            }
        });
        return sum[0];
    }

    public static long hashRegion(String className, long outlineHash) {
        var checksum = new CRC32();
        checksum.update(className.getBytes(UTF_8));
        return outlineHash ^ checksum.getValue();
    }

    /** Returns the tag of a region with {@code regionHash}. Python writes the same tag into objects.geojson. */
    public static String formatRegionTag(long regionHash) {
        return FORMAT + ":" + HexFormat.of().toHexDigits(regionHash);
    }

    /**
     * Returns the {@link InputRegion#origin} of a region. A modified copy of a region that still exists is the user's.
     *
     * @param tag the region's stored tag, or null
     * @param uneditedTags the tags of all unedited regions
     */
    public static String classifyOrigin(String tag, boolean isUnedited, Set<String> uneditedTags) {
        return isUnedited ? "model" : tag == null || uneditedTags.contains(tag) ? "user" : "edited";
    }

    /** Applies SplitMix64, so that two opposite changes cannot cancel in a sum of hashes. */
    public static long mixHash(long hash) {
        long mixed = hash + 0x9e3779b97f4a7c15L;
        mixed = (mixed ^ mixed >>> 30) * 0xbf58476d1ce4e5b9L;
        mixed = (mixed ^ mixed >>> 27) * 0x94d049bb133111ebL;
        return mixed ^ mixed >>> 31;
    }
}
