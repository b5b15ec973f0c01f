package histobridge.core;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class HeatmapTest {
    @Test
    void placesRoundedTilesWithoutDrift() {
        var tiles = IntStream.range(0, 1000).mapToObj(i -> createTile(Math.round(i * 10.4), i)).toList();
        var grid = Heatmap.create("Density", List.of(tiles)).grids().getFirst();
        tiles.forEach(tile -> assertEquals(tile.value(), grid.getValueAt(tile.x() + 5, 5)));
    }

    @Test
    void rendersGapAsTransparentAndNotAsZero() {
        var grid = Heatmap.create("Density", List.of(List.of(createTile(0, 1), createTile(20, 1)))).grids().getFirst();
        var image = grid.render(new int[] {0x000000, 0x777777, 0xffffff}, 0, 1);
        assertEquals(List.of(0xffffffff, 0, 0xffffffff),
            List.of(image.getRGB(15, 8), image.getRGB(24, 8), image.getRGB(32, 8)));
    }

    @Test
    void keepsLargerOfOverlappingScopes() {
        var larger = List.of(createTile(0, 1), createTile(10, 2));
        var grids = Heatmap.create("Density", List.of(List.of(createTile(2, 9)), larger)).grids();
        assertEquals(List.of(1.0), grids.stream().map(grid -> grid.getValueAt(5, 5)).toList());
    }

    @Test
    void choosesRangeWithoutOutliersAndKeepsProbabilitiesUnscaled() {
        var tiles = IntStream.range(0, 200).mapToObj(i -> createTile(10 * i, i == 0 ? 1e6 : 1234)).toList();
        assertEquals(1500, Heatmap.create("Density", List.of(tiles)).displayMaximum());
        assertEquals(1, Heatmap.create(Heatmap.PINS_SCORE, List.of(List.of(createTile(0, 0.02)))).displayMaximum());
    }

    private static HeatmapGrid.Tile createTile(double x, double value) {
        return new HeatmapGrid.Tile(x, 0, 10, 10, 0, 0, value);
    }
}
