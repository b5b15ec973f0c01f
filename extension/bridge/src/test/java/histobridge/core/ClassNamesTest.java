package histobridge.core;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ClassNamesTest {
    @ParameterizedTest
    @CsvSource({"Ignore*, true, true", "region*, false, false", "Fold*: Large, true, false", "Tumor, false, false"})
    void recognizesExcludedClasses(String className, boolean isExcludedFromPins, boolean isExcludedFromCells) {
        assertEquals(isExcludedFromPins, ClassNames.isExcludedFromPins(className));
        assertEquals(isExcludedFromCells, ClassNames.isExcludedFromCells(className));
    }

    @Test
    void acceptsAlternativeSpellings() {
        assertTrue(Stream.of("TIL", "tils", "TIL: CD3").allMatch(ClassNames::isTil));
        assertTrue(Stream.of("Not TIL", "Tile", "Proposed TIL").noneMatch(ClassNames::isTil));
        assertTrue(Stream.of("tumour", "Tumor: Positive").allMatch(ClassNames::isTumor));
        assertFalse(ClassNames.isTumor("Tumor bed"));
    }

    @Test
    void takesEditableClassesFromRoles() {
        var roles = Map.of("Fat", "tissue", "Ignore*", "ignored", "Tumor bed", "derived");
        assertEquals(List.of("Fat", "Ignore*"), Stream.of("Fat", "Ignore*", "Tumor bed", "Unregistered")
            .filter(className -> ClassNames.isEditable(className, roles)).toList());
    }
}
