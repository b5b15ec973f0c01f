package histobridge.core;

import histobridge.bridge.BridgeException;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** The names, patients and grid positions of TMA cores. */
public final class TmaCores {
    private static final Pattern PATIENT_KEY = Pattern.compile("(?i)\\s*(case[ _-]?id|patient([ _-]?id)?)\\s*");

    /** One-based. */
    public record GridPosition(int row, int column) { }

    private TmaCores() { }

    /** Returns the patient ID in the {@code metadata} of a core or project entry, or an empty string. */
    public static String findPatient(Map<String, String> metadata) {
        return metadata.entrySet().stream()
            .filter(entry -> PATIENT_KEY.matcher(entry.getKey()).matches() && entry.getValue() != null)
            .map(entry -> entry.getValue().strip()).filter(id -> !id.isEmpty()).findFirst().orElse("");
    }

    /** Returns the name at {@code index} of the row-major {@code names}, with its position if blank or duplicate. */
    public static String formatUniqueName(List<String> names, int index, int columnCount) {
        var strippedNames = names.stream().map(name -> name == null ? "" : name.strip()).toList();
        String name = strippedNames.get(index);
        if (!name.isEmpty() && strippedNames.stream().filter(name::equalsIgnoreCase).count() == 1) {
            return name;
        }
        return (name.isEmpty() ? "Core" : name) + " (row " + (index / columnCount + 1) + ", column "
            + (index % columnCount + 1) + ")";
    }

    /** Returns the number of columns of the row-major {@code positions}, and throws unless they form a full grid. */
    public static int countColumns(List<GridPosition> positions) {
        var rows = positions.stream().map(GridPosition::row).distinct().toList();
        var columns = positions.stream().map(GridPosition::column).distinct().toList();
        var fullGrid = rows.stream().flatMap(row -> columns.stream().map(column -> new GridPosition(row, column)));
        if (positions.isEmpty() || !positions.equals(fullGrid.toList())) {
            throw new BridgeException("The " + positions.size() + " core annotations are not one whole grid; import "
                + "the objects.geojson of `histobridge tma` once, and delete only whole rows or columns.");
        }
        return columns.size();
    }
}
