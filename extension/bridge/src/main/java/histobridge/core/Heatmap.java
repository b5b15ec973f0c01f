package histobridge.core;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;

/**
 * One measurement of the stored tiles, with a grid for each scope, the largest first.
 *
 * @param displayMaximum the upper end of the automatic range
 */
public record Heatmap(String measurement, List<HeatmapGrid> grids, double displayMaximum) {
    public static final String PINS_SCORE = "PINS score";
    public static final String CONFIDENCE = "Tissue confidence";
    private static final double DISPLAY_QUANTILE = 0.99;

    /** Where scopes overlap, only the larger is kept, since two layers would blend to colors outside the legend. */
    public static Heatmap create(String measurement, Collection<List<HeatmapGrid.Tile>> tilesByScope) {
        var grids = new ArrayList<HeatmapGrid>();
        for (var tiles : tilesByScope.stream().sorted(Comparator.comparingInt(group -> -group.size())).toList()) {
            var uncovered = tiles.stream().filter(tile -> grids.stream().noneMatch(grid -> grid.covers(tile))).toList();
            if (!uncovered.isEmpty()) {
                grids.add(new HeatmapGrid(uncovered));
            }
        }
        // A stretched range would make the low scores of a slide with no sarcomatoid tissue look high.
        boolean isProbability = measurement.equals(PINS_SCORE) || measurement.equals(CONFIDENCE);
        return new Heatmap(measurement, grids, isProbability ? 1 : computeDisplayMaximum(tilesByScope));
    }

    public boolean isConfidence() {
        return measurement.equals(CONFIDENCE);
    }

    private static double computeDisplayMaximum(Collection<List<HeatmapGrid.Tile>> tilesByScope) {
        double[] values = tilesByScope.stream().flatMap(List::stream).mapToDouble(HeatmapGrid.Tile::value)
            .filter(Double::isFinite).sorted().toArray();
        double quantile = values.length == 0 ? 0 : values[(int) (DISPLAY_QUANTILE * (values.length - 1))];
        if (quantile <= 0) {
            return 1;
        }
        double step = Math.pow(10, Math.floor(Math.log10(quantile))) / 2;
        return Math.ceil(quantile / step) * step;
    }
}
