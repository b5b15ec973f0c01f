package histobridge.core;

import java.awt.geom.Rectangle2D;
import java.awt.image.BufferedImage;
import java.util.Arrays;
import java.util.List;
import java.util.TreeMap;
import java.util.function.ToDoubleFunction;

/** The tiles of one scope as a regular grid, with NaN where there is no tile or no value. */
public final class HeatmapGrid {
    private static final int MAX_PIXELS_PER_TILE = 16;
    private static final double MAX_PIXELS = 1e6;

    private final Axis columns;
    private final Axis rows;
    private final float[] values;
    private final Tile firstTile;

    /** A tile's bounding box, plane and value. */
    public record Tile(double x, double y, double width, double height, int z, int t, double value) { }

    /** Maps each start coordinate along one axis to its grid index. */
    private record Axis(TreeMap<Double, Integer> indices, int count, double pitch) {
        static Axis of(List<Tile> tiles, ToDoubleFunction<Tile> start, ToDoubleFunction<Tile> size) {
            double tileSize = tiles.stream().mapToDouble(size).max().orElseThrow();
            var indices = new TreeMap<Double, Integer>();
            tiles.forEach(tile -> indices.put(start.applyAsDouble(tile), 0));
            // Steps are counted between neighbors, since rounding errors would accumulate over a slide.
            double previous = indices.firstKey();
            int index = 0;
            for (var entry : indices.entrySet()) {
                index += (int) Math.round((entry.getKey() - previous) / tileSize);
                previous = entry.getKey();
                entry.setValue(index);
            }
            return new Axis(indices, index + 1, index == 0 ? tileSize : (previous - indices.firstKey()) / index);
        }

        int findIndex(double coordinate) {
            return (int) Math.floor((coordinate - indices.firstKey()) / pitch);
        }
    }

    HeatmapGrid(List<Tile> tiles) {
        columns = Axis.of(tiles, Tile::x, Tile::width);
        rows = Axis.of(tiles, Tile::y, Tile::height);
        firstTile = tiles.getFirst();
        values = new float[columns.count() * rows.count()];
        Arrays.fill(values, Float.NaN);
        tiles.forEach(tile -> values[rows.indices().get(tile.y()) * columns.count() + columns.indices().get(tile.x())] =
            (float) tile.value());
    }

    public boolean isOnPlane(int z, int t) {
        return firstTile.z() == z && firstTile.t() == t;
    }

    boolean covers(Tile tile) {
        return isOnPlane(tile.z(), tile.t())
            && !Double.isNaN(getValueAt(tile.x() + tile.width() / 2, tile.y() + tile.height() / 2));
    }

    public Rectangle2D getBounds() {
        return new Rectangle2D.Double(columns.indices().firstKey(), rows.indices().firstKey(),
            columns.count() * columns.pitch(), rows.count() * rows.pitch());
    }

    /** Returns the value of the tile at a point in full-resolution pixels. */
    public double getValueAt(double x, double y) {
        return getValue(columns.findIndex(x), rows.findIndex(y));
    }

    /** Interpolates values before it maps them to {@code colors}, so that every rendered color is in the legend. */
    public BufferedImage render(int[] colors, double minimum, double maximum) {
        int scale = Math.clamp((long) Math.sqrt(MAX_PIXELS / values.length), 1, MAX_PIXELS_PER_TILE);
        int width = columns.count() * scale;
        int height = rows.count() * scale;
        var argb = new int[width * height];
        for (int y = 0; y < height; y++) {
            for (int x = 0; x < width; x++) {
                if (!Double.isNaN(getValue(x / scale, y / scale))) {
                    double value = interpolate((x + 0.5) / scale - 0.5, (y + 0.5) / scale - 0.5);
                    long colorIndex = Math.round((value - minimum) / (maximum - minimum) * (colors.length - 1));
                    argb[y * width + x] = 0xff000000 | colors[Math.clamp(colorIndex, 0, colors.length - 1)];
                }
            }
        }
        var image = new BufferedImage(width, height, BufferedImage.TYPE_INT_ARGB);
        image.getRaster().setDataElements(0, 0, width, height, argb);
        return image;
    }

    /** Interpolates bilinearly over the neighbors that have a value, so that a gap does not count as zero. */
    private double interpolate(double column, double row) {
        int left = (int) Math.floor(column);
        int top = (int) Math.floor(row);
        double valueSum = 0;
        double weightSum = 0;
        for (int y = top; y <= top + 1; y++) {
            for (int x = left; x <= left + 1; x++) {
                double value = getValue(x, y);
                if (!Double.isNaN(value)) {
                    double weight = (1 - Math.abs(column - x)) * (1 - Math.abs(row - y));
                    valueSum += weight * value;
                    weightSum += weight;
                }
            }
        }
        return valueSum / weightSum;
    }

    private double getValue(int column, int row) {
        return column < 0 || row < 0 || column >= columns.count() || row >= rows.count() ? Double.NaN
            : values[row * columns.count() + column];
    }
}
