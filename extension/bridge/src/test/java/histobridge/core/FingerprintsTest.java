package histobridge.core;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import java.util.Random;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.locationtech.jts.io.ParseException;
import org.locationtech.jts.io.WKTReader;

class FingerprintsTest {
    private static final String HOLE = "(10 10, 10 20, 20 20, 10 10)";
    private static final String REGION = "POLYGON ((0 0, 100.25 0, 100.25 80.5, 0 80.5, 0 0), " + HOLE + ")";

    /** The expected value is the tag that Python writes, and that existing projects contain. */
    @Test
    void computesSameTagAsPython() throws ParseException {
        assertEquals("1:b7363fd49223043b", computeTag("Tumor", REGION));
    }

    @Test
    void ignoresRingStartAndOrientation() throws ParseException {
        assertEquals(computeTag("Tumor", REGION),
            computeTag("Tumor", "POLYGON ((100.25 80.5, 100.25 0, 0 0, 0 80.5, 100.25 80.5), " + HOLE + ")"));
    }

    @Test
    void detectsChangedClassOrVertex() throws ParseException {
        assertNotEquals(computeTag("Tumor", REGION), computeTag("Stroma", REGION));
        assertNotEquals(computeTag("Tumor", REGION), computeTag("Tumor", REGION.replace("20 20", "20 20.25")));
    }

    @Test
    void ignoresRoundingToFloat() {
        new Random(1).doubles(10_000, 0, 200_000).forEach(
            x -> assertEquals(Fingerprints.hashPoint(x, x / 3), Fingerprints.hashPoint((float) x, (float) (x / 3))));
    }

    @ParameterizedTest
    @CsvSource({"1:a, true, model", "1:b, false, edited", "1:a, false, user", ", false, user"})
    void classifiesOrigin(String tag, boolean isUnedited, String expected) {
        assertEquals(expected, Fingerprints.classifyOrigin(tag, isUnedited, Set.of("1:a")));
    }

    private static String computeTag(String className, String wkt) throws ParseException {
        long outlineHash = Fingerprints.hashOutline(new WKTReader().read(wkt));
        return Fingerprints.formatRegionTag(Fingerprints.hashRegion(className, outlineHash));
    }
}
