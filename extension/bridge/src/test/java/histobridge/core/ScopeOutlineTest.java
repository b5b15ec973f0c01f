package histobridge.core;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;
import org.locationtech.jts.geom.Envelope;
import org.locationtech.jts.geom.Geometry;
import org.locationtech.jts.geom.GeometryFactory;

class ScopeOutlineTest {
    private final ScopeOutline left = new ScopeOutline(createBox(0, 503), 0.5, 0.5);
    private final ScopeOutline right = new ScopeOutline(createBox(503, 1000), 0.5, 0.5);

    @Test
    void assignsPointOnSharedEdgeToOneScope() {
        for (double x = 490; x < 520; x += 0.25) {
            assertNotEquals(left.contains(x, 50), right.contains(x, 50), "x = " + x);
        }
        assertTrue(left.contains(503.9, 50)); // The center of its raster pixel is at 500.
    }

    @Test
    void ignoresOverlapWithinOneRasterPixel() {
        assertTrue(left.intersects(createBox(496, 1000)));
        assertFalse(left.overlaps(createBox(496, 1000)));
        assertTrue(left.overlaps(createBox(494, 1000)));
        assertTrue(left.isNear(510, 50, 0, 0));
        assertFalse(left.isNear(512, 50, 0, 0));
    }

    private static Geometry createBox(double minX, double maxX) {
        return new GeometryFactory().toGeometry(new Envelope(minX, maxX, 0, 100));
    }
}
