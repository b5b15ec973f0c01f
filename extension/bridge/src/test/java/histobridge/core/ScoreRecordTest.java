package histobridge.core;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonParser;
import histobridge.bridge.BridgeException;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.Test;

class ScoreRecordTest {
    private static final String RELEASE_0_1_0_JSON = """
        {"format": 1, "basis": "image 0.5 0.5", "inputs": "ab", "status": "scored",
         "figures": {"sTIL: Density per mm^2": 5750.0, "sTIL: Margin density per mm^2": null}, "state": {}}""";
    private final ScoreRecord record = ScoreRecord.parse(RELEASE_0_1_0_JSON, "Image");

    @Test
    void readsReleasedFormat() {
        assertEquals("scored", record.statusWithoutWarnings());
        assertEquals(List.of(), record.warnings());
        assertFalse(record.isOneSection());
        assertEquals(List.of(5750.0, Double.NaN, 1.0), List.copyOf(record.listMetrics(true).values()));
    }

    @Test
    void preservesKeysAndUndefinedMetrics() {
        assertEquals(record, ScoreRecord.parse(record.toJson(), "Image"));
        assertEquals(
            Set.of("format", "basis", "inputs", "status", "figures", "state", "statusWithoutWarnings", "warnings"),
            JsonParser.parseString(record.toJson()).getAsJsonObject().keySet());
    }

    @Test
    void reportsWhichInputChanged() {
        assertNull(record.findStaleStatus("image 0.5 0.5", "ab"));
        assertTrue(record.findStaleStatus("image 0.5 0.5", "cd").endsWith("; rescore"));
        assertTrue(record.findStaleStatus("image 0.4 0.4", "cd").endsWith("; score again"));
    }

    @Test
    void rejectsLaterFormat() {
        var error = assertThrows(BridgeException.class, () -> ScoreRecord.parse("{\"format\": 2}", "A-1"));
        assertTrue(error.getMessage().startsWith("A-1 was scored by a later HistoBridge"));
    }
}
