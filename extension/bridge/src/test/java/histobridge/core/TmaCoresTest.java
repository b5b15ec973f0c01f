package histobridge.core;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import histobridge.bridge.BridgeException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TmaCoresTest {
    @Test
    void addsPositionToBlankOrDuplicateName() {
        var names = Arrays.asList("A-1", null, "a-1 ", "B-2");
        assertEquals(List.of("A-1 (row 1, column 1)", "Core (row 1, column 2)", "a-1 (row 2, column 1)", "B-2"),
            IntStream.range(0, 4).mapToObj(index -> TmaCores.formatUniqueName(names, index, 2)).toList());
    }

    @Test
    void findsPatientByAnyKeySpelling() {
        assertEquals("007", TmaCores.findPatient(Map.of("Case ID", " 007 ")));
        assertEquals("8", TmaCores.findPatient(Map.of("case_id", " ", "PATIENT", "8")));
        assertEquals("", TmaCores.findPatient(Map.of("Patient age", "61")));
    }

    @Test
    void acceptsGridWithDeletedRowAndColumn() {
        assertEquals(2, countColumns("11 13 31 33"));
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "11 12 21", "11 11 12 12", "11 12 21 23"})
    void rejectsIncompleteOrDuplicatedGrid(String positions) {
        assertThrows(BridgeException.class, () -> countColumns(positions));
    }

    /** Each word of {@code positions} is a row digit and a column digit. */
    private static int countColumns(String positions) {
        return TmaCores.countColumns(Stream.of(positions.split(" ")).filter(word -> !word.isEmpty())
            .map(word -> new TmaCores.GridPosition(word.charAt(0) - '0', word.charAt(1) - '0')).toList());
    }
}
