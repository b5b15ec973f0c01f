package histobridge.qupath.objects;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import histobridge.bridge.BridgeException;
import histobridge.core.ClassNames;
import histobridge.qupath.TestImage;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class ScopesTest {
    private final TestImage image = new TestImage();

    @Test
    void expandsOnlyParentWithSeveralCores() {
        var cores = image.createGrid(3);
        var aroundTwo = image.drawSquare(null, 0, 0, 600);
        var aroundOne = image.drawSquare(null, 600, 0, 300);
        assertEquals(cores, Scopes.expandToCores(image.hierarchy, Scopes.listRoot(image.hierarchy)));
        assertEquals(List.of(cores.get(0), cores.get(1), aroundOne),
            Scopes.expandToCores(image.hierarchy, List.of(aroundTwo, cores.get(1), aroundOne)));
    }

    @Test
    void findsOutermostAreasOfClass() {
        var outer = image.drawSquare(null, 0, 0, 500);
        image.drawSquare("Region*", 100, 100, 100);
        image.drawSquare("Tumor", 0, 0, 900);
        var overlapping = image.drawSquare("Region*", 400, 400, 200);
        assertEquals(List.of(outer, overlapping),
            Scopes.findOutermostAreas(image.hierarchy, ClassNames::isScopeOutline));
    }

    @Test
    void rejectsAnnotationOutsideImageOrFromModel() {
        var outside = image.drawSquare(null, 2000, 0, 100);
        var modelRegion = new RegionStore(image.data).createRegion(
            Scope.ofWholeImage(image.data), TestImage.createRegion("Tumor", 0, 0, 100), Map.of(), Map.of(), null);
        assertThrows(BridgeException.class, () -> Scopes.checkParent(image.data, outside));
        assertThrows(BridgeException.class, () -> Scopes.checkParent(image.data, modelRegion));
    }
}
